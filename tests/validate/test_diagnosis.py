"""Probe faults, health readings and verdicts."""

import sys
from dataclasses import replace
from types import SimpleNamespace

from pycutlass.validation.examination import probe_every_sm
from pycutlass.validation.findings import (
    Card,
    CardReport,
    CheckResult,
    Ending,
    Health,
    Injection,
    Outcome,
)
from pycutlass.validation.health import HealthMonitor
from pycutlass.validation.probes.catalog import all_probes

CARD = Card("card", "sm_90a", 4, "GPU-1234", "0000:17:00.0")


def test_a_wrong_probe_names_each_sm_the_element_and_the_bits(emulator):
    probe = next(probe for probe in all_probes() if probe.name == "dp4a_int8_int8")
    expected = probe.expected.copy()
    expected[7] ^= 0b1010
    faults = probe_every_sm(emulator, replace(probe, expected=expected)).faults
    found = [(fault.sm, fault.element, fault.differing_bits) for fault in faults]
    assert found == [(sm, (7,), (1, 3)) for sm in range(4)]


def test_an_injected_fault_that_goes_unseen_is_never_a_pass():
    check = CheckResult("burn-in/fma", 100, injections=(Injection(0, 1, (2, 3), 4),))
    report = CardReport("cuda:0", CARD, checks=[check], ending=Ending(Outcome.PASSED))
    assert report.verdict.outcome is Outcome.UNTESTED


def test_health_is_unknown_without_nvml(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert HealthMonitor(CARD).sample(under_load=True) == Health()


def test_health_keeps_extremes_and_changes_and_leaves_out_what_is_refused(monkeypatch):
    now = {"clock": 345, "heat": 40, "reasons": 1, "errors": 7}

    def refuse(*_):
        raise LookupError

    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlDeviceGetHandleByUUID=refuse,
        nvmlDeviceGetHandleByPciBusId=lambda address: address,
        nvmlDeviceGetClockInfo=lambda _, kind: now["clock"] if kind == 1 else 2619,
        nvmlDeviceGetTemperature=lambda *_: now["heat"],
        nvmlDeviceGetCurrentClocksEventReasons=lambda _: now["reasons"],
        nvmlDeviceGetTotalEccErrors=lambda _, kind, since: 0 if kind else now["errors"],
        nvmlDeviceGetPowerUsage=refuse,
        nvmlDeviceGetEnforcedPowerLimit=lambda _: 700_000,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monitor = HealthMonitor(CARD)
    assert monitor.sample(under_load=False).throttle_reasons == ()
    now.update(clock=1400, heat=80, reasons=4)
    monitor.sample(under_load=True)
    now.update(clock=1980, heat=60, reasons=0, errors=9)
    assert monitor.sample(True) == Health(1400, 1980, 2619, 80, None, 700, ("power cap",), 2, 0)
