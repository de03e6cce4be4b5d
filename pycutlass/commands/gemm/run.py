"""One product, run, timed and checked, and the report on it."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass import plan
from pycutlass.bench.packing import packed, with_packed
from pycutlass.commands.printing import aligned, device_record
from pycutlass.model.device import DeviceInfo
from pycutlass.model.types import is_integer
from pycutlass.ops.call import Call
from pycutlass.runtime.arrays.device_array import DeviceArray
from pycutlass.runtime.timing import time_launches
from pycutlass.validation.reference.check import Verdict, check


@dataclass(frozen=True)
class Outcome:
    a: NDArray[Any]
    b: NDArray[Any]
    result: NDArray[Any]
    kernel: str
    device: DeviceInfo
    operations: int
    seconds: float  # of the GPU, or of the wall clock on the emulator
    verdict: Verdict

    @property
    def rate(self) -> float | None:
        """Operations a second. The emulator's would say nothing about the kernel."""
        return None if self.device.emulated or not self.seconds else self.operations / self.seconds


def run_product(call: Call, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Outcome:
    """`call` describes the product. Neither compiling nor copying to the device is timed."""
    driver = call.driver
    out = DeviceArray.empty(driver, call.result_shape, call.result_type)
    placed = {
        name: DeviceArray.from_numpy(driver, value) if isinstance(value, np.ndarray) else value
        for name, value in operands.items()
    }
    arguments: dict[str, Any] = placed | {**options, "device": driver}
    if codes := arguments.pop("weight_dtype", None):
        arguments = with_packed(arguments, packed(arguments, codes))
    product = plan(**arguments, out=out)

    def queue(stream: int) -> None:
        product(arguments["a"], arguments["b"], out=out, stream=stream)

    started = time.perf_counter()
    queue(0)
    seconds = time.perf_counter() - started
    result = out.to_numpy()
    if not driver.info.emulated:
        seconds = time_launches(driver, queue) if result.size else 0.0
    return Outcome(
        a=operands["a"],
        b=operands["b"].astype(codes) if codes else operands["b"],
        result=result,
        kernel=product.kernel,
        device=driver.info,
        operations=2 * call.problem.multiply_adds,
        seconds=seconds,
        verdict=check(result, **operands, **options),
    )


def as_record(outcome: Outcome, output: str | None) -> dict[str, Any]:
    arrays = {"a": outcome.a, "b": outcome.b, "result": outcome.result}
    emulated = outcome.device.emulated
    return {
        **{name: {"dtype": x.dtype.name, "shape": x.shape} for name, x in arrays.items()},
        "kernel": outcome.kernel,
        "device": device_record(outcome.device),
        "operations": outcome.operations,
        "gpu_seconds": None if emulated else outcome.seconds,
        "operations_per_second": outcome.rate,
        "emulator_seconds": outcome.seconds if emulated else None,
        "check": asdict(outcome.verdict),
        "output": output,
    }


def as_text(outcome: Outcome, output: str | None) -> str:
    a, b, result = (f"{x.dtype.name} {x.shape}" for x in (outcome.a, outcome.b, outcome.result))
    verdict = outcome.verdict
    rows = [
        ("product", f"{a} @ {b} -> {result}"),
        ("kernel", outcome.kernel),
        ("device", f"{outcome.device.label} ({outcome.device.name})"),
        ("time", _timing(outcome)),
        ("check", f"passed: {verdict.method}" if verdict.passed else f"FAILED: {verdict.detail}"),
    ]
    return aligned(rows + ([("output", output)] if output else []))


def _timing(outcome: Outcome) -> str:
    seconds = outcome.seconds
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    duration = f"{seconds * scale:.4g} {unit}"
    if outcome.device.emulated:
        return f"{duration} of wall time on the emulator, which says nothing about a GPU"
    rate_unit = "TOP/s" if is_integer(outcome.a.dtype) else "TFLOP/s"
    return f"{duration}, {outcome.rate / 1e12:.4g} {rate_unit}" if outcome.rate else duration
