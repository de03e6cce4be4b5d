"""A candidate from a PyTorch function that takes no `out`."""

from collections.abc import Callable
from typing import Any

from pycutlass.bench.operands import OperandSet, OwnWeights, arrays_of
from pycutlass.bench.race import Candidate, Refusal

# Wrong for every result, but finite: cuDNN's fused call is handed its own output, times zero.
_POISON = -30_000


def with_own_results(
    kernel: str, function: Callable[..., Any], weights: OwnWeights | None = None
) -> Candidate:
    """Each result lives until its turn comes again, so that results rotate as our `out` does."""
    results: dict[int, Any] = {}

    def call(operands: OperandSet) -> None:
        arrays, place = arrays_of(operands), operands["out"].address
        del arrays["out"]
        if weights:
            arrays["b"] = weights(operands)
        results.pop(place, None)
        try:
            results[place] = function(**arrays)
        except RuntimeError as error:  # PyTorch has no other way to turn a shape or a type down
            raise Refusal(str(error)) from None

    def collect(graph: Callable[[], object], operands: OperandSet) -> None:
        out = operands["out"]
        results[out.address].fill_(_POISON)
        graph()
        out.array.copy_(results[out.address])

    return Candidate(kernel, call, collect=collect, weights=weights)
