"""A layer, lowered once: a few kernels that serve every number of rows, and a table of which."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.model.types import is_integer
from pycutlass.model.view import round_up
from pycutlass.planning.candidates import Candidates, candidates_for
from pycutlass.planning.cost.traits import Array
from pycutlass.planning.direct_candidates import direct_candidates_for
from pycutlass.planning.geometry import Geometry
from pycutlass.planning.signature import Signature
from pycutlass.planning.tiling import Choice

MOST_PRODUCT_KERNELS = 15  # split-K's finish is one more
# Every default tile's sides are multiples of it, so no wave ends between steps. The exception is a
# narrow weight's tiles of 8 rows, whose layers step by 8.
ROW_STEP = 16
_PAGE_STEPS = 128
_MOST_PAGES = 64
_COMMON_ROWS = 16_384
_LEAST_GAIN = 0.02  # summed over the samples: a kernel that saves less is not worth its compile

# Every step up to 128 rows, six in each doubling up to 16,384, and two in each up to a million.
_SAMPLES = sorted(
    {
        ROW_STEP * round(2**power)
        for power in (*np.log2(range(1, 9)), *np.arange(3, 10, 1 / 6), *np.arange(10, 16.1, 0.5))
    }
)
# A narrow weight is mostly for few rows, so there the doublings from one row on count as much.
_DECODING_SAMPLES = [8] * 18 + [16] * 5 + [32] * 5 + [48] * 2 + [64] * 2
_FEW_ROWS = [1, 1, 1, 2, 4, 8]  # more samples, for the direct kernels' short tiles
_MOST_DIRECT_KERNELS = 5
# Only a thin layer gets a first one, which takes a place from the tiled kernels.
_FIRST_DIRECT_GAIN, _LEAST_DIRECT_GAIN = 0.7, 0.1


class Layer:
    """Its offers are the tiled kernels that it keeps, and then any direct ones."""

    def __init__(self, tiled: Candidates, direct: Candidates | None, geometry: Geometry) -> None:
        self._step = min(ROW_STEP, *(each.spec.tiling.m for each in tiled.members))
        is_narrow = tiled.members[0].spec.tiling.converts_weights
        losses = _losses(tiled, geometry, _DECODING_SAMPLES * is_narrow + _SAMPLES)
        direct = direct and _few_direct(direct, geometry, losses[-len(_SAMPLES) :])
        room = MOST_PRODUCT_KERNELS - (_kernel_count(direct, geometry) if direct else 0)
        self._offers = [_few_tiled(tiled, losses, room), *filter(None, [direct])]
        self._members = [(each, i) for each in self._offers for i in range(len(each.members))]
        self._geometry = geometry
        self._pages: dict[int, tuple[bytes, bytes]] = {}
        # Page -1 has an entry for each number of rows, up to this.
        self._counted_rows = _PAGE_STEPS if direct else 0

    def choice_for(self, rows: int) -> Choice:
        if rows <= self._counted_rows:
            number, step = -1, rows - 1
        else:
            number, step = divmod((rows - 1) // self._step, _PAGE_STEPS)
        members, more_slices = self._pages.get(number) or self._new_page(number)
        offer, member = self._members[members[step]]
        return offer.choice(member, more_slices[step] + 1)

    def every_choice(self) -> list[Choice]:
        """All that it makes up to `_COMMON_ROWS`, and one for each of its other kernels."""
        rows = (*range(1, self._counted_rows), *range(1, _COMMON_ROWS, self._step))
        common = dict.fromkeys(map(self.choice_for, rows))
        kernels = {(each.tiling, each.swapped, each.slices > 1) for each in common}
        return [*common] + [
            offer.choice(start, 2 if offer.members[start].blocks_to_fill else 1)
            for offer in self._offers
            for start in offer.kernel_starts
            if offer.members[start].kernel_key not in kernels
        ]

    def microseconds(self, rows: int) -> float:
        return float(self._estimates(np.array([rows]))[0].min())

    def _estimates(self, rows: Array) -> tuple[Array, Array]:
        tiled, *direct = self._offers
        estimates = [tiled.estimates(self._geometry, round_up(rows, self._step))]
        estimates += [each.estimates(self._geometry, rows) for each in direct]
        times, slices = map(np.hstack, zip(*estimates, strict=True))
        return times, slices

    def _new_page(self, number: int) -> tuple[bytes, bytes]:
        rows: Array = np.arange(1, _PAGE_STEPS + 1)
        rows = rows if number < 0 else self._step * (number * _PAGE_STEPS + rows)
        times, slices = self._estimates(rows)
        best = times.argmin(axis=1)
        more_slices = slices[np.arange(_PAGE_STEPS), best] - 1
        if len(self._pages) >= _MOST_PAGES:
            self._pages.clear()
        page = best.astype(np.uint8).tobytes(), more_slices.astype(np.uint8).tobytes()
        return self._pages.setdefault(number, page)


@lru_cache(maxsize=256)
def layer_for(
    signature: Signature,
    geometry: Geometry,
    device: DeviceInfo,
    family: str | None,
    batch_invariant: bool,
) -> Layer | None:
    tiled = candidates_for(signature, geometry, device, family, batch_invariant)
    may_be_direct = family in (None, "simt") and (
        is_integer(signature.dtype) or not batch_invariant
    )
    direct = direct_candidates_for(signature, geometry.can_split, device) if may_be_direct else None
    return Layer(tiled, direct, geometry) if tiled else None


def _kernel_count(direct: Candidates, geometry: Geometry) -> int:
    """A split that is turned the other way from the tiled kernels' has a finish of its own."""
    turns = {each.swapped for each in direct.members if each.blocks_to_fill}
    return len(direct.kernel_starts) + len(turns - {geometry.is_swapped})


def _losses(offered: Candidates, geometry: Geometry, samples: Sequence[int]) -> Array:
    """With a row for each sample and a column for each kernel."""
    times = offered.estimates(geometry, samples)[0]
    return np.log(np.minimum.reduceat(times, offered.kernel_starts, axis=1))


def _few_tiled(offered: Candidates, losses: Array, most: int) -> Candidates:
    # The first is the best for the fewest rows, among those that can serve any number.
    is_split = [offered.members[start].blocks_to_fill > 0 for start in offered.kernel_starts]
    first = int(np.where(is_split | np.isinf(losses).any(axis=0), np.inf, losses[0]).argmin())
    return offered.of_kernels([first, *_most_saving(losses, losses[:, [first]], most - 1)])


def _few_direct(offered: Candidates, geometry: Geometry, tiled_losses: Array) -> Candidates | None:
    """`tiled_losses` are at `_SAMPLES`. Fewer rows cost those kernels as much as the first."""
    losses = _losses(offered, geometry, _FEW_ROWS + _SAMPLES[::3])
    samples = [0] * len(_FEW_ROWS) + [*range(0, len(_SAMPLES), 3)]
    reached = tiled_losses[samples].min(axis=1, keepdims=True)
    if not _most_saving(losses, reached, 1, _FIRST_DIRECT_GAIN):
        return None
    return offered.of_kernels(
        _most_saving(losses, reached, _MOST_DIRECT_KERNELS, _LEAST_DIRECT_GAIN)
    )


def _most_saving(
    losses: Array, reached: Array, most: int, least_gain: float = _LEAST_GAIN
) -> list[int]:
    """Kernels are taken one at a time, each the one that saves most over the samples."""
    taken: list[int] = []
    while len(taken) < most:
        gains = (reached - np.minimum(losses, reached)).sum(axis=0)
        if gains[best := int(gains.argmax())] < least_gain:
            break
        taken.append(best)
        reached = np.minimum(reached, losses[:, [best]])
    return taken
