"""The `pycutlass` command: its subcommands, and one line and an exit code for every error."""

import errno
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from pycutlass import __version__
from pycutlass.commands.bench.command import bench
from pycutlass.commands.exit_codes import BAD_INPUT, CANNOT_RUN, INTERRUPTED, PIPE_CLOSED
from pycutlass.commands.gemm.command import gemm
from pycutlass.commands.info import info
from pycutlass.commands.kernels import kernels
from pycutlass.commands.tune import tune
from pycutlass.commands.validate.command import validate
from pycutlass.model.errors import CompileError, DeviceError, Error

_EXHAUSTION = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.EFBIG, errno.EIO)


def _explain(error: BaseException) -> tuple[str, int]:
    """The message and the exit code."""
    match error:
        case KeyboardInterrupt() | click.Abort():
            return "interrupted", INTERRUPTED
        case click.ClickException():
            return " ".join(map(str.strip, error.format_message().splitlines())), error.exit_code
        case DeviceError() | CompileError():
            return str(error), CANNOT_RUN
        case Error():
            return str(error), BAD_INPUT
        case MemoryError():
            detail = f" ({error})" if str(error) else ""
            return f"the host is out of memory{detail}; use smaller operands", CANNOT_RUN
        case OSError():
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            return message, CANNOT_RUN if error.errno in _EXHAUSTION else BAD_INPUT
    # Python would exit with 1, which scripts would take for a wrong result.
    advice = "this is a bug; `python -X dev -m pycutlass ...` shows where"
    return f"{type(error).__name__}: {error} ({advice})", CANNOT_RUN


def _discard_output() -> None:
    """Python flushes both streams as it exits, and changes the exit code if that fails."""
    with open(os.devnull, "wb") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"warning: {message}", err=True)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        raise click.exceptions.Exit(error.exit_code) from None
    except (click.exceptions.Exit, BrokenPipeError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        if sys.flags.dev_mode:
            raise
        message, code = _explain(error)
        try:
            click.echo(f"error: {message}", err=True)
        except OSError:  # the code must get out even where the message cannot
            _discard_output()
        raise click.exceptions.Exit(code) from None


@contextmanager
def _closed_pipes() -> Iterator[None]:
    """click would exit with 1, which here means a wrong result, and rich raises SystemExit(1)."""
    try:
        yield
    except (BrokenPipeError, SystemExit) as error:
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        _discard_output()
        raise click.exceptions.Exit(PIPE_CLOSED) from None


class _Group(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _closed_pipes(), _one_line_errors():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _closed_pipes(), _one_line_errors():
            return super().invoke(ctx)


@click.group(
    "pycutlass",
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="pycutlass %(version)s")
def main() -> None:
    """Matrix products on NVIDIA GPUs, with the epilogue fused.

    \b
    Exit codes:
      0  success
      1  a result failed its check
      2  bad usage or input
      3  this machine cannot do it: no GPU, no compiler, no memory
    """


main.add_command(bench)
main.add_command(gemm)
main.add_command(info)
main.add_command(kernels)
main.add_command(tune)
main.add_command(validate)
