"""PyTorch's grouped product."""

from collections.abc import Sequence
from typing import Any

import torch

from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.peers.own_results import with_own_results
from pycutlass.bench.race import Candidate, Refusal


class GroupedMmPeer:
    version = str(torch.__version__)

    def candidates(self, case: GroupedCase, example: OperandSet) -> Sequence[Candidate]:
        if not hasattr(torch, "_grouped_mm"):
            raise Refusal("this PyTorch has no _grouped_mm")
        if case.options():
            raise Refusal("it is raced only without scales")

        def multiply(a: Any, b: Any, ends: Any) -> Any:
            return torch._grouped_mm(a, b, offs=ends)

        return [with_own_results("torch._grouped_mm", multiply)]
