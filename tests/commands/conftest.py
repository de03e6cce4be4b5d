import shlex

import pytest
from click.testing import CliRunner

from pycutlass.commands.main import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, on the emulator unless it names a device."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYCUTLASS_DEVICE", "emulator")
    return lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def succeed(run):
    """Returns what a successful command printed."""

    def succeed(line):
        result = run(line)
        assert (result.exit_code, result.stderr) == (0, "")
        return result.stdout

    return succeed


@pytest.fixture
def refuse(run, tmp_path):
    """Returns the one line with which a command refused, having changed no file."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def refuse(line, code=2):
        before = contents()
        result = run(line)
        assert (result.exit_code, result.stdout) == (code, ""), result.stderr
        assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
        assert contents() == before
        return result.stderr

    return refuse
