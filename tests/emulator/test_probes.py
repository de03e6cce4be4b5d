"""The same probes on the twins and on hardware, which holds the two together."""

from dataclasses import replace

import pytest

from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.errors import ArgumentValueError
from pycutlass.runtime.driver import Driver
from pycutlass.validation.probes.catalog import all_probes
from pycutlass.validation.probes.probe import Mismatch, Probe, run_probe, since

PROBES = {probe.name: probe for probe in all_probes()}
every_probe = pytest.mark.parametrize("probe", all_probes(), ids=lambda probe: probe.name)


def assert_passes(driver: Driver, probe: Probe, blocks: int) -> None:
    results = run_probe(driver, probe, blocks)
    assert len(results) == blocks
    for result in results:
        assert result.sm >= 0
        assert not result.mismatches[:8], f"{len(result.mismatches)} wrong on SM {result.sm}"


@every_probe
def test_instruction_gives_the_hosts_answer(driver: Driver, probe: Probe) -> None:
    if not probe.runs_on(driver.info):
        pytest.skip(f"{driver.info.name} lacks this instruction")
    assert_passes(driver, probe, 2 * driver.info.sm_count)


@every_probe
def test_twin_gives_it_in_reverse_order_too(probe: Probe) -> None:
    assert_passes(EmulatorDriver(reverse=True), probe, 2)


def test_names_are_distinct() -> None:
    assert len(PROBES) == len(all_probes())


def test_one_wrong_bit_is_located_in_every_block() -> None:
    probe = PROBES["mma_sync_uint8_uint8"]
    expected = probe.expected.copy()
    right = int(expected[3, 5, 7])
    expected[3, 5, 7] ^= 4
    driver = EmulatorDriver()
    results = run_probe(driver, replace(probe, expected=expected), 5)
    assert [(result.block, result.sm) for result in results] == list(enumerate([0, 1, 2, 3, 0]))
    assert {result.mismatches for result in results} == {(Mismatch((3, 5, 7), right, right ^ 4),)}
    assert driver.live_bytes == 0


def test_blocks_are_rounded_up_to_whole_clusters() -> None:
    assert len(run_probe(EmulatorDriver(), PROBES["tma_load_multicast"], 3)) == 4


def test_a_run_that_would_check_nothing_is_refused() -> None:
    probe = PROBES["ldmatrix"]
    with pytest.raises(ArgumentValueError, match="at least 1"):
        run_probe(EmulatorDriver(), probe, 0)
    with pytest.raises(ArgumentValueError, match="lacks the instruction"):
        run_probe(EmulatorDriver(), replace(probe, capabilities=since(100)), 1)
