"""PyTorch's own products: `mm` and its kin, `_int_mm`, `_scaled_mm` and its 4-bit product."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from pycutlass.bench.case import Case
from pycutlass.bench.operands import OperandSet, arrays_of
from pycutlass.bench.peers.four_bit import tinygemm_candidates
from pycutlass.bench.peers.two_pass import SecondPass, with_second_pass
from pycutlass.bench.race import Candidate, Refusal
from pycutlass.model.types import FLOAT8S, INT32, is_integer


class PyTorchPeer:
    def __init__(self, second_pass: SecondPass | None) -> None:
        self.version, self._second_pass = str(torch.__version__), second_pass

    def candidates(self, case: Case, example: OperandSet) -> Sequence[Candidate]:
        if case.is_w4a16:
            return tinygemm_candidates(case)
        if case.is_block_fp8:
            return _unfused(case, example)
        return with_second_pass(_unfused, self._second_pass, case, example)


def _unfused(case: Case, example: OperandSet) -> list[Candidate]:
    name, function = _function(case, example["a"].array.device)

    def call(operands: OperandSet) -> None:
        try:
            with _precision_of(case):
                function(**arrays_of(operands))
        except RuntimeError as error:  # PyTorch has no other way to turn a shape or a type down
            raise Refusal(str(error)) from None

    return [Candidate(f"torch.{name}", call)]


def _function(case: Case, device: Any) -> tuple[str, Callable[..., object]]:
    """Its name, and a form of it that takes gemm's names for the arrays."""
    is_bare = (case.alpha, case.beta) == (1, 0)
    if case.a.dtype.itemsize == 1 and not (is_bare and case.batch_count == 1):
        raise Refusal("its 8-bit products take no alpha, beta or batch")
    if is_integer(case.a.dtype):
        if case.d.dtype != INT32:
            raise Refusal("its integer product gives only int32")
        return "_int_mm", lambda a, b, out: torch._int_mm(a, b, out=out)
    if case.a.dtype in FLOAT8S:
        one = torch.ones(1, dtype=torch.float32, device=device)
        return "_scaled_mm", lambda a, b, out, scale_a=one, scale_b=one: torch._scaled_mm(
            a, b, scale_a, scale_b, out_dtype=out.dtype, use_fast_accum=case.fast_accum, out=out
        )
    if is_bare:
        name = "mm" if case.batch_count == 1 else "bmm"
        return name, lambda a, b, out: getattr(torch, name)(a, b, out=out)
    name = "addmm" if case.batch_count == 1 else "baddbmm"
    add = partial(getattr(torch, name), alpha=case.alpha, beta=case.beta)
    return name, lambda a, b, out, c=None: add(out if c is None else c, a, b, out=out)


@contextmanager
def _precision_of(case: Case) -> Iterator[None]:
    """Sums stay in float32 to the end, as ours do."""
    switches = torch.backends.cuda.matmul
    wanted = {
        "allow_tf32": case.allow_tf32,
        "allow_fp16_reduced_precision_reduction": False,
        "allow_bf16_reduced_precision_reduction": False,
    }
    before = {name: getattr(switches, name) for name in wanted}
    try:
        for name, value in wanted.items():
            setattr(switches, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(switches, name, value)
