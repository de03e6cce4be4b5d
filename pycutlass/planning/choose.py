"""Which kernel does a problem."""

from dataclasses import replace
from math import prod

from pycutlass.model.arguments import Options
from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate import formulate
from pycutlass.model.problem import Problem
from pycutlass.model.types import DType
from pycutlass.model.view import View, ceil_div, round_up
from pycutlass.planning.catalog import MOST_SLICES, TILINGS, parse_choice
from pycutlass.planning.cost import CostModel
from pycutlass.planning.images import lay_out
from pycutlass.planning.passes import Arena
from pycutlass.planning.placement import has_known_gpcs
from pycutlass.planning.steps import SCRATCH
from pycutlass.planning.tiling import FAMILIES, Choice, Tiling
from pycutlass.planning.wgmma import WgmmaTiling

_LEAST_SLICE_BYTES = 512
_TALL_TILE = 128
_LEAST_SAVING = 0.04
_MOST_SPARE_COLUMNS = 16


def choose(problem: Problem, device: DeviceInfo, kernel: str | None) -> Choice:
    """`kernel` is gemm's argument: nothing, a family or a name."""
    if problem.window:
        problem = lay_out(problem, Arena(SCRATCH))[0]
    if kernel is None or kernel in FAMILIES:
        ranked = rank(problem, device, kernel)
        if ranked:
            return ranked[0]
        objection = next(t for t in TILINGS if t.family == kernel).objection(problem, device)
    else:
        choice = parse_choice(kernel)
        objection = choice.tiling.objection(problem, device)
        if choice.slices > 1 and len(problem.batch) > 2:
            objection = "split-K takes at most two batch dimensions"
        if choice.slices > 1 and (problem.up or problem.ends):
            objection = "gated and grouped products have no split-K"
        if choice.swapped and not problem.is_plain:
            objection = "only gemm can swap its operands"
        if choice.placed and problem.ends:
            objection = "a grouped product's tiles are not known in time to be placed"
        if objection is None:
            return choice
    raise ArgumentValueError(
        f"kernel {kernel!r} cannot do this product: {objection}; "
        "leave kernel out to get one that can"
    )


def objection_to_type(
    tiling: Tiling, dtype: DType, opt_in: str | None, device: DeviceInfo
) -> str | None:
    """Why it cannot multiply this type there. `opt_in` is allow_tf32, fast_accum or nothing."""
    operands = {name: View.dense(name, dtype, (1024, 1024)) for name in ("a", "b")}
    options = Options(allow_tf32=opt_in == "allow_tf32", fast_accum=opt_in == "fast_accum")
    return tiling.objection(formulate(operands, options)[0].simplified(), device)


def rank(problem: Problem, device: DeviceInfo, family: str | None = None) -> list[Choice]:
    """Every sensible choice, the likely fastest first."""
    tilings = [
        tiling
        for tiling in TILINGS
        if family in (None, tiling.family) and tiling.objection(problem, device) is None
    ]
    swapped = problem.is_plain and _should_swap(problem)
    problem = problem.swapped() if swapped else problem
    if problem.multiply_adds == 0:
        return [Choice(tiling, swapped) for tiling in tilings]
    costs = _costs(problem, _short_enough(tilings, problem.tallest_group), device, swapped)
    # A tile's width comes in finer steps than its height, so an awkward M may fit better there.
    is_awkward = problem.m > _TALL_TILE and round_up(problem.m, 2 * _TALL_TILE) > 1.02 * problem.m
    if problem.is_plain and is_awkward:
        turned = problem.swapped()
        able = [t for t in tilings if t.family == "wgmma" and _is_tall(t)]
        if able and able[0].store_width(turned) == "tma_columns":
            able = _narrow_enough(able, turned.n)
            costs |= _costs(turned, able, device, not swapped, may_split=False)
    return sorted(costs, key=costs.__getitem__)


def _is_tall(tiling: Tiling) -> bool:
    """Fours count, as their short tiles are stacked."""
    return tiling.m >= _TALL_TILE or tiling.runs_in_fours


def _short_enough(tilings: list[Tiling], m: int) -> list[Tiling]:
    """Rows that a tile cannot fill take room in the ring from B, which is what small M waits on."""
    enough = {
        family: min((t.m for t in tilings if t.family == family and t.m >= m), default=m)
        for family in FAMILIES
    }
    return [tiling for tiling in tilings if tiling.m <= enough[tiling.family]]


def _narrow_enough(tilings: list[Tiling], n: int) -> list[Tiling]:
    """Few tiles span a short side, and a wider one only wastes work unless it saves a tile."""
    return [t for t in tilings if t.n - ceil_div(n, ceil_div(n, t.n)) < _MOST_SPARE_COLUMNS]


def _costs(
    problem: Problem,
    tilings: list[Tiling],
    device: DeviceInfo,
    swapped: bool,
    may_split: bool = True,
) -> dict[Choice, float]:
    model = CostModel(problem, device)
    costs = {}
    for tiling in tilings:
        # On another card, fewer fours than expected might fit, and take a second wave.
        if tiling.is_cramped(problem) or (tiling.runs_in_fours and not has_known_gpcs(device)):
            continue
        counts = _slice_counts(problem, tiling, device) if may_split else [1]
        choices = [Choice(tiling, swapped, slices) for slices in counts]
        if balanced := _balanced(problem, tiling, device):
            choices.append(Choice(balanced, swapped))
        if _may_place(problem, tiling, device):
            choices += [Choice(c.tiling, swapped, placed=True) for c in choices if c.slices == 1]
        repacking = model.repacking(tiling)
        for choice in choices:
            costs[choice] = repacking + model.estimate(choice.tiling, choice.slices, choice.placed)
    return costs


def _may_place(problem: Problem, tiling: Tiling, device: DeviceInfo) -> bool:
    """A patch needs several rows and columns of one matrix's tiles."""
    return (
        tiling.can_be_placed
        and problem.is_plain
        and prod(problem.batch) == 1
        and min(problem.m, problem.n) > _TALL_TILE
        and (tiling.cluster == (1, 1) or has_known_gpcs(device))
    )


def _balanced(problem: Problem, tiling: Tiling, device: DeviceInfo) -> Tiling | None:
    """Its balanced form, if sharing out tails shortens the work by enough to be measured."""
    if not isinstance(tiling, WgmmaTiling) or len(problem.batch) > 2 or not problem.is_plain:
        return None
    balanced = replace(tiling, balanced=True)
    # Adding up the tails takes registers too.
    if not balanced.is_well_formed() or balanced.sum_registers(problem) > 160:
        return None
    tails = balanced.tails(problem, device)
    return balanced if tails and tails.saving >= _LEAST_SAVING else None


def _should_swap(problem: Problem) -> bool:
    """Stores are coalesced along rows, so a column-major result is computed transposed."""
    row_stride, column_stride = map(abs, problem.out.strides[-2:])
    return (problem.n == 1 and problem.m > 1) or 0 < row_stride < column_stride


def _slice_counts(problem: Problem, tiling: Tiling, device: DeviceInfo) -> set[int]:
    """No split, and the splits that come closest to filling the SMs, or half of them."""
    if len(problem.batch) > 2 or tiling.cluster != (1, 1) or problem.up or problem.ends:
        return {1}
    tiles = tiling.items(problem)
    most = min(problem.k * problem.a.dtype.itemsize // _LEAST_SLICE_BYTES, MOST_SLICES)
    places = (
        device.sm_count // 2,
        device.sm_count,
        device.sm_count * tiling.blocks_per_sm(problem, device),
    )
    return {1, *(max(min(count // max(tiles, 1), most), 1) for count in places)}
