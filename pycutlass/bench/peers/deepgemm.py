"""DeepGEMM's block-scaled float8 products, with the early start that vLLM turns on."""

import deep_gemm
import numpy as np
import torch

from pycutlass.bench.case import Case
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import OperandSet, arrays_of
from pycutlass.bench.race import Candidate, Refusal

_GROUP_ROWS = 128  # each group must start at a multiple of it


class DeepGemmPeer:
    def __init__(self) -> None:
        self.version = str(getattr(deep_gemm, "__version__", "unknown"))
        deep_gemm.set_pdl(True)

    def candidates(self, case: Case | GroupedCase, example: OperandSet) -> list[Candidate]:
        if not case.product.is_block_fp8:
            raise Refusal("it is raced only on e4m3 with blocks of 1 by 128 and 128 by 128")
        name, owners = "fp8_gemm_nt", []
        if isinstance(case, GroupedCase):
            if (case.ends % _GROUP_ROWS).any():
                raise Refusal(f"its groups must be multiples of {_GROUP_ROWS} rows")
            by_row = np.searchsorted(case.ends, np.arange(case.m), "right")
            name = "m_grouped_fp8_gemm_nt_contiguous"
            owners = [torch.tensor(by_row, dtype=torch.int32, device="cuda")]

        def call(operands: OperandSet) -> None:
            arrays = arrays_of(operands)
            a, b = (arrays["a"], arrays["scale_a"]), (arrays["b"].mT, arrays["scale_b"].mT)
            getattr(deep_gemm, name)(a, b, arrays["out"], *owners)

        return [Candidate(name, call)]
