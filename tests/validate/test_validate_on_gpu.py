"""The whole command on a real card."""

import json

import pytest
from click.testing import CliRunner

from pycutlass.commands.main import main


def burn_in_checks(tmp_path, exit_code, *flags):
    path = tmp_path / "report.json"
    arguments = ["validate", "--device=0", "--only=burn-in", f"--json={path}", *flags]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == exit_code, result.output
    return json.loads(path.read_text())["cards"][0]["checks"]


def test_100_injected_faults_are_each_found_on_the_right_sm(gpu, tmp_path):
    checks = burn_in_checks(tmp_path, 1, "--inject-fault=random", "--faults=100")
    made = [(i["sm"], i["element"], [i["bit"]]) for c in checks for i in c["injections"]]
    found = [(f["sm"], f["element"], f["differing_bits"]) for c in checks for f in c["faults"]]
    assert len(made) == 100 and found == made


@pytest.mark.timing
def test_burn_in_loads_every_sm_at_nine_tenths_of_the_unchecked_rate(gpu, tmp_path):
    for check in burn_in_checks(tmp_path, 0):
        assert check["sms"] == gpu.info.sm_count
        assert check["rates"]["checked"] >= 0.9 * check["rates"]["unchecked"]
