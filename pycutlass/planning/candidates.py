"""The ways to run one layer, and what each should cost at any number of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.model.types import FLOAT8S, is_integer
from pycutlass.planning.catalog import DEFAULT_TILINGS, MOST_SLICES, PARTS_TILINGS, TILED, spec_of
from pycutlass.planning.cost.constants import FITTED
from pycutlass.planning.cost.model import cover_of, microseconds
from pycutlass.planning.cost.traits import Array, Traits, traits_of
from pycutlass.planning.float_parts import MOST_SCRATCH_BYTES, PartsSpec, families_worth_parts
from pycutlass.planning.geometry import Geometry
from pycutlass.planning.multistage import MultistageSpec
from pycutlass.planning.placement import has_known_gpcs
from pycutlass.planning.signature import Signature
from pycutlass.planning.spec import Spec
from pycutlass.planning.tiling import FAMILIES, Choice, Tiling

_LEAST_SLICE_BYTES = 512
_MANY_WAVES = 8
_TALL_TILE, _TALLEST_TILE = 128, 256
# A multistage kernel sums K's partial tile first, so its order depends on the tile's depth.
_INVARIANT_K_BYTES = {"simt": 64, "mma": 128}


class Candidate(NamedTuple):
    spec: Spec[Tiling]
    swapped: bool
    placed: bool = False
    blocks_to_fill: int = 0  # K is split until there are that many
    least_rows: int = 0  # it is offered for more than that many

    @property
    def kernel_key(self) -> tuple[Tiling, bool, bool]:
        """Candidates that agree in this run one product kernel."""
        return self.spec.tiling, self.swapped, self.blocks_to_fill > 0


class Candidates:
    """Members that run one kernel are neighbours."""

    def __init__(self, members: Sequence[Candidate], table: Array = None) -> None:
        self.members, self._device = members, members[0].spec.device
        if table is None:
            rows = [self._numbers_of(each) for each in members]
            table = np.array(rows, np.float32).T.copy()
        self._table = table

    @staticmethod
    def _numbers_of(member: Candidate) -> tuple[float, ...]:
        return *member[3:], *traits_of(*member[:3])

    @cached_property
    def kernel_starts(self) -> list[int]:
        keys = [None, *(each.kernel_key for each in self.members)]
        return [index for index, (before, key) in enumerate(pairwise(keys)) if key != before]

    @cached_property
    def _can_spare_scratch(self) -> bool:
        """Whether only some of them write out float32's parts."""
        return len({isinstance(each.spec, PartsSpec) for each in self.members}) > 1

    def of_kernels(self, kernels: Iterable[int]) -> Self:
        bounds = [*self.kernel_starts, len(self.members)]
        kept = [index for kernel in kernels for index in range(*bounds[kernel : kernel + 2])]
        return type(self)([self.members[index] for index in kept], self._table.take(kept, axis=1))

    def estimates(self, geometry: Geometry, rows: Array) -> tuple[Array, Array]:
        """Microseconds and slices of K, with a row for each M and a column for each member."""
        fill, least_rows, *numbers = self._table
        traits, m = Traits(*numbers), np.asarray(rows, np.float32)[:, None]
        most = min(geometry.k_bytes // _LEAST_SLICE_BYTES, MOST_SLICES)
        cover = cover_of(traits, geometry, m)
        wanted = np.floor(fill / cover.tiles).clip(1, max(most, 1))
        # Slices are whole stages, so there may be fewer than were wanted.
        stages = np.ceil(geometry.k_bytes / traits.k_bytes)
        slices = np.ceil(stages / np.ceil(stages / wanted))
        times = microseconds(FITTED, traits, geometry, m, cover, slices, self._device)
        is_offered = (least_rows < m) & ((fill == 0) | (slices > 1))
        if self._can_spare_scratch:
            operand_bytes = m * geometry.a_row_bytes + float(geometry.weight_bytes)
            is_offered &= (traits.growth == 1) | (
                traits.growth * operand_bytes <= MOST_SCRATCH_BYTES
            )
        return np.where(is_offered, times, np.inf), slices

    def choice(self, member: int, slices: int) -> Choice:
        spec, swapped, placed, *_ = self.members[member]
        return Choice(spec.tiling, swapped, slices, placed)


def candidates_for(
    signature: Signature,
    geometry: Geometry,
    device: DeviceInfo,
    family: str | None = None,
    batch_invariant: bool = False,
    searches_all: bool = False,
) -> Candidates | None:
    """Of the default tilings, or of all. None, if no kernel of that family can do it."""
    # Integers add up exactly, in any order.
    in_one_order = batch_invariant and not is_integer(signature.dtype)
    in_parts: tuple[str, ...] = ()
    if signature.is_full_float32 and (family or not in_one_order):
        in_parts = (family,) if family else families_worth_parts(geometry, device)
    forms = _forms(
        signature, device, family, in_one_order, geometry.is_swapped, searches_all, in_parts
    )
    size = geometry.weight_size(geometry.is_swapped)
    may_split = geometry.can_split and not in_one_order
    return _offered(
        forms,
        tuple([spec.for_weight(*size) for spec in forms.unsplit]),
        tuple([spec.for_weight(*size) for spec in forms.partial]) if may_split else (),
        # A patch needs several rows and columns of one matrix's tiles.
        may_place=signature.is_plain and geometry.matrices == 1 and geometry.n > _TALL_TILE,
        groups=geometry.matrices if geometry.is_grouped else 1,
        swapped_rows=min(geometry.n, _TALLEST_TILE) if geometry.is_swapped else 0,
    )


@dataclass(frozen=True, eq=False)
class _Forms:
    unsplit: list[Spec[Tiling]]
    partial: list[Spec[Tiling]]  # those with no cluster, storing split-K's partial sums
    turned: list[Spec[Tiling]]  # of the transposed product


@lru_cache(maxsize=64)
def _offered(
    forms: _Forms,
    unsplit: tuple[Spec[Tiling], ...],
    partial: tuple[Spec[Tiling], ...],
    may_place: bool,
    groups: int,
    swapped_rows: int,
) -> Candidates | None:
    """Layers of most sizes agree in these arguments, and so share one table."""
    heights = {family: _heights(unsplit, family) for family in FAMILIES}
    swapped, found = swapped_rows > 0, []

    def offer(spec: Spec[Tiling], blocks_to_fill: int = 0) -> None:
        # Rows that a tile cannot fill take room in the ring from B, which small M waits on.
        shorter = heights[spec.tiling.family][spec.tiling.m]
        if not swapped:
            # One group may have twice the mean number of rows.
            found.append(
                Candidate(spec, False, False, blocks_to_fill, shorter * groups // min(groups, 2))
            )
        elif swapped_rows > shorter:
            found.append(Candidate(spec, True, False, blocks_to_fill))

    for spec in unsplit:
        offer(spec)
    for spec in partial:
        sms = spec.device.sm_count
        fills = {max(sms // 2, 1), sms, sms * spec.blocks_per_sm}
        if isinstance(spec, MultistageSpec):  # whose last wave may be long, and nearly empty
            fills.add(_MANY_WAVES * sms)
        for blocks in sorted(fills):
            offer(spec, blocks)
    # A tile's width comes in finer steps than its height, so an awkward M may fit better there.
    found += [Candidate(spec, not swapped, least_rows=_TALL_TILE) for spec in forms.turned]
    members = [form for each in found for form in (_placed_too(each) if may_place else [each])]
    return Candidates(members) if members else None


@lru_cache(maxsize=32)
def _forms(
    signature: Signature,
    device: DeviceInfo,
    family: str | None,
    in_one_order: bool,
    is_swapped: bool,
    searches_all: bool,
    in_parts: tuple[str, ...],
) -> _Forms:
    """`in_parts` has the families that may cut float32 up."""

    def usable(signature: Signature, tilings: Iterable[Tiling]) -> list[Spec[Tiling]]:
        specs = (spec_of(tiling, signature, device) for tiling in tilings)
        return [spec for spec in specs if not (spec.objection or spec.is_avoided)]

    signature = signature.swapped() if is_swapped else signature
    tilings = TILED if searches_all else DEFAULT_TILINGS
    if signature.is_full_float32:
        tilings = (
            *(each for each in tilings if each.family == "simt"),
            *(each for each in PARTS_TILINGS if each.family in in_parts),
        )
    unsplit = usable(signature, (tiling for tiling in tilings if family in (None, tiling.family)))
    if signature.dtype in FLOAT8S or signature.is_weight_only:
        # simt converts each value, so it is a last resort
        unsplit = [spec for spec in unsplit if spec.tiling.family != "simt"] or unsplit
    if in_one_order and unsplit:
        best = max((spec.tiling.family for spec in unsplit), key=FAMILIES.index)
        unsplit = [
            spec for spec in unsplit if spec.tiling.family == best and _sums_in_order(spec.tiling)
        ]
    sums = signature.for_partial_sums()
    partial = [
        spec_of(spec.tiling, sums, device) for spec in unsplit if spec.tiling.cluster_blocks == 1
    ]
    tall = [spec.tiling for spec in unsplit if is_tall(spec.tiling)]
    turned = (
        usable(signature.swapped(), tall)
        if signature.can_swap and not signature.outputs.further
        else []
    )
    return _Forms(unsplit, partial, [spec for spec in turned if spec.store_width == "tma_columns"])


def _sums_in_order(tiling: Tiling) -> bool:
    """Whether it adds up as the others of its family do."""
    if tiling.converts_weights:
        return tiling.warps_along_k == 1
    return tiling.k_bytes == _INVARIANT_K_BYTES.get(tiling.family, tiling.k_bytes)


def is_tall(tiling: Tiling) -> bool:
    """Whether the transposed product is offered too. Fours count, as their tiles are stacked."""
    return tiling.can_be_placed and tiling.m * tiling.cluster[0] >= _TALL_TILE


def _heights(specs: Sequence[Spec[Tiling]], family: str) -> dict[int, int]:
    """For each height of that family's tiles, the next shorter one."""
    heights = sorted({spec.tiling.m for spec in specs if spec.tiling.family == family})
    return dict(zip(heights, [0, *heights], strict=False))


def _placed_too(candidate: Candidate) -> list[Candidate]:
    tiling, device = candidate.spec.tiling, candidate.spec.device
    is_known = tiling.cluster_blocks == 1 or has_known_gpcs(device)
    if candidate.blocks_to_fill or not (tiling.can_be_placed and is_known):
        return [candidate]
    least_rows = max(candidate.least_rows, _TALL_TILE)
    return [candidate, candidate._replace(placed=True, least_rows=least_rows)]
