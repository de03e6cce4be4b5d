"""Where the command starts: as `pycutlass`, `python -m pycutlass` or `python cli.py`."""

import os
import signal
import sys

from pycutlass.commands.exit_codes import CANNOT_RUN, INTERRUPTED


def _stop(*_: object) -> None:
    try:
        os.write(2, b"error: interrupted\n")
    finally:
        os._exit(INTERRUPTED)


def main() -> None:
    # Extension modules turn a KeyboardInterrupt into an ImportError, so none is raised in them.
    handler = signal.getsignal(signal.SIGINT)
    try:
        if handler is signal.default_int_handler:
            signal.signal(signal.SIGINT, _stop)
        try:
            from pycutlass.commands.main import main as command
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            reason = " ".join(str(error).split())
            print(f"error: cannot start ({reason}); reinstall pycutlass", file=sys.stderr)
            sys.exit(CANNOT_RUN)
        signal.signal(signal.SIGINT, handler)
        command()
    except KeyboardInterrupt:
        _stop()


if __name__ == "__main__":
    main()
