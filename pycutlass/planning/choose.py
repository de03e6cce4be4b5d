"""Which kernel does a problem: the layer's own, or the one that was named."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.options import Options
from pycutlass.model.problem import Problem
from pycutlass.model.types import DType
from pycutlass.model.view import Packing, View
from pycutlass.planning.candidates import candidates_for
from pycutlass.planning.catalog import TILINGS, parse_choice, spec_of
from pycutlass.planning.complex_form import is_made_real, native_form, real_form
from pycutlass.planning.cost.constants import FITTED
from pycutlass.planning.cost.model import pass_microseconds
from pycutlass.planning.direct_candidates import direct_candidates_for
from pycutlass.planning.float_parts import LONGEST_K_BYTES, PartsSpec
from pycutlass.planning.geometry import Geometry, rows_of
from pycutlass.planning.images import lay_out
from pycutlass.planning.layer import layer_for
from pycutlass.planning.narrow_conv import objection_to_narrow
from pycutlass.planning.passes import Scratch
from pycutlass.planning.signature import Signature
from pycutlass.planning.tiling import FAMILIES, NARROW, Choice, Tiling

Chooser = Callable[[int], Choice]  # by the number of rows


def chooser_for(
    problem: Problem, device: DeviceInfo, kernel: str | None, batch_invariant: bool = False
) -> Chooser:
    """`kernel` is gemm's argument: nothing, a family or a name."""
    if problem.is_complex:  # its rows may not be those of the product that runs
        choice = _complex_choice(problem, device, kernel)
        return lambda _: choice
    return _bare_chooser(problem, device, kernel, batch_invariant)


def _complex_choice(problem: Problem, device: DeviceInfo, kernel: str | None) -> Choice:
    if kernel is not None:
        family = kernel if kernel in FAMILIES else parse_choice(kernel).tiling.family
        bare = multiplied(problem, family)[0]
        return _bare_chooser(bare, device, kernel)(bare.m)
    priced = []
    for bare, passes, families in _forms(problem, device):
        layer = layer_for(*as_multiplied(bare), device, None, False)
        if layer and (choice := layer.choice_for(bare.m or 1)).tiling.family in families:
            priced.append((layer.microseconds(bare.m or 1) + passes, choice))
    return min(priced, key=itemgetter(0))[1]


def multiplied(problem: Problem, family: str) -> tuple[Problem, int, int]:
    """What that family's kernels get, and the launches and bytes of a complex product's passes."""
    if not problem.is_complex:
        return problem, 0, 0
    form = (real_form if is_made_real(problem, family) else native_form)(problem, Scratch())
    return form.problem, len(form.passes), form.moved_bytes


def _forms(problem: Problem, device: DeviceInfo) -> Iterator[tuple[Problem, float, list[str]]]:
    """Each product that may run for it, its passes' microseconds, and the families that take it."""
    for _, group in groupby(FAMILIES, partial(is_made_real, problem)):
        families = [*group]
        bare, launches, moved_bytes = multiplied(problem, families[0])
        yield bare, pass_microseconds(FITTED, launches, moved_bytes, device), families


def _bare_chooser(
    problem: Problem, device: DeviceInfo, kernel: str | None, batch_invariant: bool = False
) -> Chooser:
    if _is_narrow(problem, kernel):
        return lambda _: Choice(NARROW)
    signature, geometry = as_multiplied(problem)
    if kernel == NARROW.name:
        objection = objection_to_narrow(problem)
    elif kernel is None or kernel in FAMILIES:
        if layer := layer_for(signature, geometry, device, kernel, batch_invariant):
            return lambda rows: layer.choice_for(rows or 1)
        kind = kernel, signature.is_weight_only
        tiling = next(each for each in TILINGS if (each.family, each.converts_weights) == kind)
        objection = spec_of(tiling, signature, device).objection
    else:
        choice = parse_choice(kernel)
        objection = _objection_to_choice(choice, signature, geometry, device)
        if objection is None:
            return lambda _: choice
    raise ArgumentValueError(
        f"kernel {kernel!r} cannot do this product: {objection}; "
        "leave kernel out to get one that can"
    )


def every_choice(
    problem: Problem, device: DeviceInfo, kernel: str | None, batch_invariant: bool
) -> list[Choice]:
    """Enough of `chooser_for`'s to have every kernel that it can choose."""
    if _is_narrow(problem, kernel):
        return [Choice(NARROW)]
    if kernel is not None and kernel not in FAMILIES:
        return [parse_choice(kernel)]
    layer = layer_for(*as_multiplied(problem), device, kernel, batch_invariant)
    return layer.every_choice() if layer else []


def choose(problem: Problem, device: DeviceInfo, kernel: str | None) -> Choice:
    return chooser_for(problem, device, kernel)(rows_of(problem))


def rank(problem: Problem, device: DeviceInfo) -> list[Choice]:
    """Every sensible choice among all the listed tilings, the likely fastest first."""
    return [Choice(NARROW)] * _is_narrow(problem, None) + [*estimates(problem, device)]


def estimates(problem: Problem, device: DeviceInfo) -> dict[Choice, float]:
    """In microseconds, the least first."""
    priced = [
        (choice, time + passes)
        for bare, passes, families in _forms(problem, device)
        for time, choice in _priced(bare, device)
        if choice.tiling.family in families
    ]
    return dict(sorted(priced, key=itemgetter(1)))


def _priced(problem: Problem, device: DeviceInfo) -> Iterator[tuple[float, Choice]]:
    signature, geometry = as_multiplied(problem)
    tiled = candidates_for(signature, geometry, device, searches_all=True)
    for offer in filter(
        None, (tiled, direct_candidates_for(signature, geometry.can_split, device))
    ):
        (times,), (slices,) = offer.estimates(geometry, [rows_of(problem) or 1])
        for index in np.flatnonzero(np.isfinite(times)).tolist():
            yield times[index], offer.choice(index, int(slices[index]))


def objection_to_type(
    tiling: Tiling,
    dtype: DType,
    opt_in: str | None,
    device: DeviceInfo,
    weight: DType | None = None,
) -> str | None:
    """Why it cannot multiply this type there, by itself or by a weight of another.

    `opt_in` is allow_tf32, fast_accum or nothing.
    """
    if tiling == NARROW:
        return None
    b = View.dense("b", dtype if weight is None else weight, (1024, 1024))
    operands = {"a": View.dense("a", dtype, b.shape), "b": replace(b, packing=Packing())}
    options = Options(allow_tf32=opt_in == "allow_tf32", fast_accum=opt_in == "fast_accum")
    problem = formulate(operands, options)[0].simplified()
    signature = Signature.of(multiplied(problem, tiling.family)[0])
    return spec_of(tiling, signature, device).objection


def as_multiplied(problem: Problem) -> tuple[Signature, Geometry]:
    """An empty product runs no product kernel, but is given one all the same."""
    problem = lay_out(problem, Scratch())[0] if problem.a.window else problem
    n, k_bytes, matrices, *rest = Geometry.of(problem)
    return Signature.of(problem), Geometry._make((n or 1, k_bytes or 1, matrices or 1, *rest))


def _is_narrow(problem: Problem, kernel: str | None) -> bool:
    """Such groups would leave seven eighths of any other tile empty, so nothing is priced."""
    return kernel in (None, NARROW.family, NARROW.name) and not objection_to_narrow(problem)


def _objection_to_choice(
    choice: Choice, signature: Signature, geometry: Geometry, device: DeviceInfo
) -> str | None:
    if choice.placed and signature.is_grouped:
        return "a grouped product's tiles are not known in time to be placed"
    if choice.swapped and not signature.is_plain:
        return "only gemm can swap its operands"
    if choice.swapped and signature.is_weight_only:
        return "a narrow weight cannot change places with a"
    if choice.slices > 1 and (signature.weights > 1 or signature.is_grouped):
        return "gated and grouped products have no split-K"
    if choice.slices > 1 and not geometry.can_split:
        return "split-K takes at most two batch dimensions"
    spec = spec_of(choice.tiling, signature.swapped() if choice.swapped else signature, device)
    if isinstance(spec, PartsSpec) and geometry.k_bytes > LONGEST_K_BYTES:
        return f"its K is at most {LONGEST_K_BYTES // 4:,} in float32"
    return spec.objection
