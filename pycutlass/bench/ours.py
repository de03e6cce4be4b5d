"""pycutlass as a contender: which kernels to enter, and the calls that run them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import OperandSet, OwnWeights, arrays_of
from pycutlass.bench.packing import is_packed, packed, stand_ins, with_packed
from pycutlass.bench.race import Candidate, Entrant, Refusal
from pycutlass.bench.results import OURS
from pycutlass.bench.rig import Rig
from pycutlass.bench.workload import Workload
from pycutlass.model.errors import ArgumentValueError
from pycutlass.ops import conv, grouped
from pycutlass.ops.call import Call
from pycutlass.ops.gemm import gemm, prepare
from pycutlass.planning.catalog import parse_choice
from pycutlass.planning.choose import choose, rank
from pycutlass.planning.tiling import FAMILIES, Choice
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.tuning import tuned_kernel

OP_CLASSES = {"simt": ("simt",), "tensorop": ("mma", "wgmma")}


def _functions(case: Workload) -> tuple[Callable[..., Any], Callable[..., Call]]:
    """The one that does it, and the one that says how it would."""
    if isinstance(case, ConvCase):
        return conv.conv2d, conv.prepare
    if isinstance(case, GroupedCase):
        return grouped.grouped_gemm, grouped.prepare
    return gemm, prepare


class Planner:
    """What we would do with a case. It needs no operands, since it never reads them."""

    def __init__(self, driver: Driver) -> None:
        self._nowhere = Buffer(driver, 1)

    def call(self, case: Workload, kernel: str | None = None) -> Call:
        _, prepare = _functions(case)
        return prepare(**stand_ins(case, self._nowhere), kernel=kernel, device=self._nowhere.driver)


@dataclass(frozen=True)
class KernelFilter:
    """The flags that keep gemm from its default kernel."""

    patterns: tuple[str, ...] = ()
    op_classes: tuple[str, ...] = ()
    slice_counts: tuple[int, ...] = ()

    def __str__(self) -> str:
        flags = {
            "kernels": self.patterns,
            "op_class": self.op_classes,
            "split_k_slices": self.slice_counts,
        }
        return " ".join(
            f"--{flag}={','.join(map(str, values))}" for flag, values in flags.items() if values
        )

    def named_kernels(self) -> Sequence[str | None]:
        """As `kernels`, for the other operations, which take only families and whole names."""
        return [] if self.op_classes or self.slice_counts else self.patterns or [None]

    def kernels(self, default: Call) -> Sequence[str | None]:
        """The `kernel=` of each call to enter."""
        if not (self.patterns or self.op_classes or self.slice_counts):
            return [None]
        ranked = rank(default.problem, default.driver.info)
        choices = []
        for families in [OP_CLASSES[name] for name in self.op_classes] or [FAMILIES]:
            matching = [
                choice
                for pattern in self.patterns or ["*"]
                for choice in _matching(pattern, ranked, default)
                if choice.tiling.family in families
            ]
            choices += matching if self.patterns else matching[:1]
        if self.slice_counts:
            choices = [c._replace(slices=count) for c in choices for count in self.slice_counts]
        return list(dict.fromkeys(choice.name for choice in choices))


def _matching(pattern: str, ranked: list[Choice], default: Call) -> list[Choice]:
    """A family stands for its likely fastest kernel, and a whole name for that kernel alone."""
    try:
        if pattern not in FAMILIES:
            parse_choice(pattern)
    except ArgumentValueError:
        # As in cutlass_profiler, the pieces between stars may stand anywhere in a name.
        pieces = re.compile(".*".join(map(re.escape, filter(None, pattern.split("*")))))
        return [choice for choice in ranked if pieces.search(choice.name)]
    try:
        return [choose(default.problem, default.driver.info, pattern)]
    except ArgumentValueError:
        return []


class Caller:
    """It runs one case with any kernel."""

    def __init__(self, rig: Rig, case: Workload) -> None:
        self._function, self._options = _functions(case)[0], case.options() | rig.placement()

        def convert(arrays: dict[str, Any]) -> Any:
            return packed(arrays | case.options(), case.product.b.dtype, **rig.placement())

        self.weights = OwnWeights(convert) if is_packed(case) else None

    def __call__(self, kernel: str | None, operands: OperandSet) -> None:
        arguments = arrays_of(operands) | self._options
        if self.weights:
            arguments = with_packed(arguments, self.weights(operands))
        self._function(**arguments, kernel=kernel)


def entrants(rig: Rig, planner: Planner, kernels: Sequence[str | None]) -> list[Entrant]:
    caller_for = cache(partial(Caller, rig))

    def candidates(kernel: str | None, case: Workload, _: OperandSet) -> list[Candidate]:
        try:
            planned = planner.call(case, kernel)
        except ArgumentValueError as error:
            if kernel is None:
                raise
            raise Refusal(str(error)) from None
        is_tuned = kernel is None and tuned_kernel(planned.problem, rig.driver.info)
        caller, detail = caller_for(case), "from the tuning file" if is_tuned else ""
        return [
            Candidate(planned.choice.name, partial(caller, kernel), detail, weights=caller.weights)
        ]

    def refuse(case: Workload, _: OperandSet) -> list[Candidate]:
        raise Refusal("none of the kernels asked for can do this product")

    entered = [Entrant(OURS, partial(candidates, kernel)) for kernel in kernels]
    return entered or [Entrant(OURS, refuse)]
