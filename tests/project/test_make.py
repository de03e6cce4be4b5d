"""Which packages `make` installs, by what the machine has."""

import os
import shutil
import subprocess

import pytest
from support import ROOT


@pytest.mark.parametrize(
    ("cuda", "has_toolkit", "extras"),
    [
        (None, True, ["dev,examples,plot"]),
        ("12.8", False, ["dev,examples,plot,cu12"]),
        ("13.0", False, ["dev,examples,plot,cu13"]),
        ("13.0", True, ["dev,examples,plot,cu13", "dev,examples,plot,cu13,gpu"]),
    ],
)
def test_setup_takes_the_route_that_the_machine_allows(tmp_path, cuda, has_toolkit, extras):
    """PyCUDA's build fails here, which must not stop it."""
    tools, log = tmp_path / "bin", tmp_path / "log"
    tools.mkdir()
    for name in ("grep", "touch", "echo"):
        (tools / name).symlink_to(shutil.which(name))
    scripts = {"python": f'echo "$*" >> {log}; case "$*" in *,gpu*) exit 1;; esac'}
    scripts["nvidia-smi"] = (
        f"echo '| Driver Version: 570  CUDA Version: {cuda} |'" if cuda else "exit 9"
    )
    scripts |= dict.fromkeys(("nvcc", "g++") if has_toolkit else (), "")
    for name, text in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{text}\n")
        (tools / name).chmod(0o755)
    environment = {"PATH": os.fspath(tools), "CUDA_HOME": os.fspath(tmp_path)}
    command = [shutil.which("make"), "setup", f"VENV={tmp_path}"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
    assert [line.partition("[")[2][:-1] for line in log.read_text().splitlines()] == extras
