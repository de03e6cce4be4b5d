"""A card's clocks, temperature, power and error counts, read through NVML. It changes nothing."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from pycutlass.validation.findings import Card, Health

# NVML's values. Being idle, and clocks that an administrator set, are not throttling.
_SM_CLOCK, _MEMORY_CLOCK, _CHIP_SENSOR = 1, 2, 0
_CORRECTED, _UNCORRECTED, _SINCE_DRIVER_LOADED = 0, 1, 0
_THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


class HealthMonitor:
    def __init__(self, card: Card) -> None:
        self._nvml: Any = None
        self._handle: Any = None
        with suppress(ImportError):
            self._nvml = import_module("pynvml")
            self._call("nvmlInit")
        for finder, key in (("UUID", card.uuid), ("PciBusId", card.pci_address)):
            if self._handle is None and key:
                self._handle = self._call(f"nvmlDeviceGetHandleBy{finder}", key)
        self._first_errors = self._errors()
        self._throttling: int | None = None
        self._health = Health()

    def sample(self, under_load: bool) -> Health:
        """All that has been seen so far."""
        seen = self._health
        clock = self._read("ClockInfo", _SM_CLOCK) if under_load else None
        memory_clock = self._read("ClockInfo", _MEMORY_CLOCK) if under_load else None
        temperature = self._read("Temperature", _CHIP_SENSOR)
        if (reasons := self._read("CurrentClocksEventReasons")) is not None:
            self._throttling = (self._throttling or 0) | reasons
        names = tuple(n for bit, n in _THROTTLE_REASONS.items() if bit & (self._throttling or 0))
        corrected, uncorrected = (
            None if first is None or now is None else now - first
            for first, now in zip(self._first_errors, self._errors(), strict=True)
        )
        self._health = Health(
            lowest_sm_clock_mhz=min(_known(seen.lowest_sm_clock_mhz, clock), default=None),
            highest_sm_clock_mhz=_highest(seen.highest_sm_clock_mhz, clock),
            memory_clock_mhz=memory_clock or seen.memory_clock_mhz,
            highest_temperature_c=_highest(seen.highest_temperature_c, temperature),
            highest_power_w=_highest(seen.highest_power_w, self._watts("PowerUsage")),
            power_limit_w=self._watts("EnforcedPowerLimit") or seen.power_limit_w,
            throttle_reasons=None if self._throttling is None else names,
            new_corrected_ecc_errors=_highest(seen.new_corrected_ecc_errors, corrected),
            new_uncorrected_ecc_errors=_highest(seen.new_uncorrected_ecc_errors, uncorrected),
        )
        return self._health

    def _errors(self) -> list[int | None]:
        kinds = (_CORRECTED, _UNCORRECTED)
        return [self._read("TotalEccErrors", kind, _SINCE_DRIVER_LOADED) for kind in kinds]

    def _watts(self, name: str) -> float | None:
        milliwatts = self._read(name)
        return None if milliwatts is None else milliwatts / 1000

    def _read(self, name: str, *arguments: int) -> int | None:
        if self._handle is None:
            return None
        reading: int | None = self._call(f"nvmlDeviceGet{name}", self._handle, *arguments)
        return reading

    def _call(self, name: str, *arguments: Any) -> Any:
        if function := getattr(self._nvml, name, None):
            with suppress(self._nvml.NVMLError):
                return function(*arguments)
        return None


def _known(*readings: Any) -> list[Any]:
    return [reading for reading in readings if reading is not None]


def _highest(*readings: Any) -> Any:
    return max(_known(*readings), default=None)
