"""vLLM's CUTLASS kernels for scaled 8-bit products."""

from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pycutlass.bench.case import Case, Matrix
from pycutlass.bench.operands import OperandSet, arrays_of
from pycutlass.bench.race import Candidate, Refusal
from pycutlass.model.types import BFLOAT16, E4M3, FLOAT16, INT8

_LIBRARY = "_C_stable_libtorch.abi3.so"


def suits_vllm(case: Case) -> bool:
    # Its float8 kernels leave the whole sum to the tensor cores, as `fast_accum` does.
    dtype = E4M3 if case.fast_accum and case.a.dtype == E4M3 else INT8
    return case.is_block_fp8 or (
        (case.a, case.b) == (Matrix(dtype), Matrix(dtype, "column"))
        and case.d in (Matrix(BFLOAT16), Matrix(FLOAT16))
        and {case.scale_a, case.scale_b} <= {"scalar", "vector"}
        and (case.alpha, case.beta, case.batch_count, case.activation) == (1, 0, 1, None)
    )


def load_vllm_kernels() -> tuple[str, Any]:
    """With its version. The package itself is slow to import, and pins PyTorch."""
    import torch

    spec = find_spec("vllm")
    if not (spec and spec.submodule_search_locations):
        raise ImportError("it is not installed")
    torch.ops.load_library(str(Path(spec.submodule_search_locations[0], _LIBRARY)))
    return metadata.version("vllm"), torch.ops._C


class VllmPeer:
    def __init__(self) -> None:
        self.version, kernels = load_vllm_kernels()
        self._multiply = kernels.cutlass_scaled_mm

    def candidates(self, case: Case, example: OperandSet) -> list[Candidate]:
        if not suits_vllm(case):
            raise Refusal(
                "it does only scaled int8 layers, and e4m3 ones with blocks or fast_accum"
            )
        if case.bias is not None and case.bias != case.d.dtype:
            raise Refusal("its bias must have the result's type")
        if case.k % 16 or case.n % 16:
            raise Refusal("N and K must be multiples of 16")
        return [Candidate("cutlass_scaled_mm", self._call)]

    def _call(self, operands: OperandSet) -> None:
        arrays = arrays_of(operands)
        scales = arrays["scale_a"], arrays["scale_b"]
        if scales[0].ndim == 1:
            scales = scales[0].view(-1, 1), scales[1].view(1, -1)
        try:
            self._multiply(arrays["out"], arrays["a"], arrays["b"], *scales, arrays.get("bias"))
        except RuntimeError as error:  # such as a card that it has no kernel for
            raise Refusal(str(error)) from None
