"""A layer, lowered once: a few kernels that serve every number of rows, and a table of which."""

from functools import lru_cache

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.planning.candidates import Candidates, candidates_for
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


class Layer:
    def __init__(self, offered: Candidates, geometry: Geometry) -> None:
        self._step = min(ROW_STEP, *(each.spec.tiling.m for each in offered.members))
        self.candidates, self._geometry = _few_of(offered, geometry), geometry
        self._pages: dict[int, tuple[bytes, bytes]] = {}

    def choice_for(self, rows: int) -> Choice:
        number, step = divmod((rows - 1) // self._step, _PAGE_STEPS)
        members, more_slices = self._pages.get(number) or self._new_page(number)
        return self.candidates.choice(members[step], more_slices[step] + 1)

    def every_choice(self) -> list[Choice]:
        """All that it makes up to `_COMMON_ROWS`, and one for each of its other kernels."""
        common = dict.fromkeys(map(self.choice_for, range(1, _COMMON_ROWS, self._step)))
        kernels = {(each.tiling, each.swapped, each.slices > 1) for each in common}
        members = self.candidates.members
        return [*common] + [
            self.candidates.choice(start, 2 if members[start].blocks_to_fill else 1)
            for start in self.candidates.kernel_starts
            if members[start].kernel_key not in kernels
        ]

    def _new_page(self, number: int) -> tuple[bytes, bytes]:
        steps = number * _PAGE_STEPS + np.arange(1, _PAGE_STEPS + 1)
        times, slices = self.candidates.estimates(self._geometry, self._step * steps)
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
    offered = candidates_for(signature, geometry, device, family, batch_invariant)
    return Layer(offered, geometry) if offered else None


def _few_of(offered: Candidates, geometry: Geometry) -> Candidates:
    """Kernels are taken one at a time, each the one that saves most over the samples."""
    starts, is_narrow = offered.kernel_starts, offered.members[0].spec.tiling.converts_weights
    samples = _DECODING_SAMPLES + _SAMPLES if is_narrow else _SAMPLES
    losses = np.log(np.minimum.reduceat(offered.estimates(geometry, samples)[0], starts, axis=1))
    # The first is the best for the fewest rows without a split, which can serve any number.
    is_split = [offered.members[start].blocks_to_fill > 0 for start in starts]
    taken = [int(np.where(is_split, np.inf, losses[0]).argmin())]
    reached = losses[:, taken]
    while len(taken) < MOST_PRODUCT_KERNELS:
        gains = (reached - np.minimum(losses, reached)).sum(axis=0)
        if gains[best := int(gains.argmax())] < _LEAST_GAIN:
            break
        taken.append(best)
        reached = np.minimum(reached, losses[:, [best]])
    return offered.of_kernels(taken)
