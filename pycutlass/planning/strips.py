"""The order of tiles: strip by strip, so that blocks which run together share operands in L2."""

from math import sqrt
from typing import NamedTuple


class Strips(NamedTuple):
    """A tile here is a whole cluster's. Side 0 is M and side 1 is N."""

    counts: tuple[int, int]  # of tiles along each side
    side: int  # the one that is cut into strips
    width: int

    @property
    def length(self) -> int:
        return self.counts[1 - self.side]


def cut_strips(
    extents: tuple[int, int],
    k_bytes: int,
    block: tuple[int, int],
    cluster: tuple[int, int],
    together: int,
    l2_bytes: int,
) -> Strips:
    """Each strip is as wide as keeps its part of one operand in L2, while the other streams past.

    It is never so narrow that the `together` tiles which run at once are far from a square.
    """
    rows, columns = block[0] * cluster[0], block[1] * cluster[1]
    counts = (-(-extents[0] // rows), -(-extents[1] // columns))
    cached_lines = l2_bytes // 4 // (k_bytes or 1)
    numbers = (
        -(-counts[0] // max(round(sqrt(together * columns / rows)), cached_lines // rows, 1)),
        -(-counts[1] // max(round(sqrt(together * rows / columns)), cached_lines // columns, 1)),
    )
    if cluster == (1, 1):
        side = int(numbers[1] * extents[0] < numbers[0] * extents[1])
    else:
        # Neighbouring clusters should share the operand that a cluster's own blocks do not:
        # the other way round costs a 128x128 tile a sixth of its speed.
        side = int(cluster[0] > 1)
    return Strips(counts, side, -(-counts[side] // numbers[side]))
