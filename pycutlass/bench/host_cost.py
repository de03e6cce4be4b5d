"""What one call costs the host, beside `torch.mm`, on matrices too small to keep the GPU busy."""

import time
from collections.abc import Callable
from typing import Any

from pycutlass.bench import results
from pycutlass.bench.case import Case
from pycutlass.bench.judge import Judge
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.results import OURS, Entry, Result, Settings
from pycutlass.bench.rig import Rig
from pycutlass.ops.gemm import gemm
from pycutlass.ops.plan import plan
from pycutlass.runtime.timing import turns

_ROUNDS = 21
_CALLS = 200  # too few to fill the driver's queue, which would make the host wait


def host_costs(
    rig: Rig, suite: str, case: Case, operands: OperandSet, settings: Settings
) -> list[Result]:
    if not rig.has_torch:
        refusal = Entry(OURS, "", results.NOT_SUPPORTED, "this suite needs PyTorch with CUDA")
        return [Result(suite, "gemm", case, (refusal,))]
    import torch

    a, b, out = (operands[name].array for name in ("a", "b", "out"))
    functions = {"gemm": gemm, "plan": plan(a, b), "torch.mm": torch.mm}
    judge = Judge(rig, case, operands, settings.seed) if settings.verify else None
    found = []
    for spelling, keywords in (("(a, b)", {}), ("(a, b, out=out)", {"out": out})):
        samples: dict[str, list[float]] = {name: [] for name in functions}
        verdicts = {
            name: _verdict(judge, function, operands, keywords)
            for name, function in functions.items()
        }
        for turn in turns(len(functions), _ROUNDS):
            name = list(functions)[turn]
            samples[name].append(_seconds_per_call(functions[name], a, b, keywords))
            rig.wait()
        *ours, peer = (
            Entry("PyTorch" if name == "torch.mm" else OURS, name, *verdicts[name], tuple(times))
            for name, times in samples.items()
        )
        found += [Result(suite, entry.kernel + spelling, case, (entry, peer)) for entry in ours]
    return found


def _verdict(
    judge: Judge | None, function: Any, operands: OperandSet, keywords: dict[str, Any]
) -> tuple[str, str]:
    def run() -> None:
        operands["out"].array.copy_(function(operands["a"].array, operands["b"].array, **keywords))

    if judge is None:
        return results.NOT_VERIFIED, ""
    objection = judge.objection(run)
    return results.INCORRECT if objection else results.PASSED, objection


def _seconds_per_call(
    function: Callable[..., Any], a: Any, b: Any, keywords: dict[str, Any]
) -> float:
    start = time.perf_counter()
    for _ in range(_CALLS):
        function(a, b, **keywords)
    return (time.perf_counter() - start) / _CALLS
