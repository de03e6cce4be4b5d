"""A w8a8 layer for libraries that can only multiply int8 into int32."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from pycutlass.bench.case import Case, Matrix
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.race import Candidate, Refusal
from pycutlass.model.types import INT32


class SecondPass(Protocol):
    def new_sums(self, case: Case) -> Any:
        """An int32 tensor of the result's shape."""

    def dequantize(self, sums: Any, operands: OperandSet) -> None:
        """Scale the sums, add the bias and write `out`, in one kernel."""


def with_second_pass(
    unfused: Callable[[Case, OperandSet], Sequence[Candidate]],
    second_pass: SecondPass | None,
    case: Case,
    example: OperandSet,
) -> Sequence[Candidate]:
    """`unfused`'s candidates, with the pass added where the case needs it."""
    if case.is_unfused:
        return unfused(case, example)
    if not case.is_w8a8:
        raise Refusal("of the fused epilogues, only w8a8 is raced")
    if second_pass is None:
        raise Refusal("its second pass needs Triton")
    product = replace(case, d=Matrix(INT32), scale_a=None, scale_b=None, bias=None)
    # One buffer serves every call, as an allocator's would, and so may stay in L2.
    sums = second_pass.new_sums(case)
    layout = product.layouts()["out"]
    out = example["out"]._replace(array=sums, address=sums.data_ptr(), layout=layout)

    def narrowed(operands: OperandSet) -> OperandSet:
        return {"a": operands["a"], "b": operands["b"], "out": out}

    def call(multiply: Candidate, operands: OperandSet) -> None:
        multiply.call(narrowed(operands))
        second_pass.dequantize(sums, operands)

    return [
        Candidate(f"{multiply.kernel} + pass", partial(call, multiply))
        for multiply in unfused(product, narrowed(example))
    ]
