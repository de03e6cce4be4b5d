"""Which of a wave's tiles each block of a placed kernel takes.

L2 serves one line to several SMs of a GPC at once, so a GPC's blocks should work on neighbouring
tiles. On an idle GPU, Hopper hands out blocks in a fixed order. Only speed depends on that.
"""

from math import prod, sqrt

from pycutlass.model.device import DeviceInfo
from pycutlass.model.view import ceil_div
from pycutlass.planning.strips import Strips

GPC_BLOCKS = 16
MOST_PLACES = 144  # the SMs of a whole Hopper chip

# Single blocks fill one GPC after another. Clusters are dealt out instead, and on a card of this
# many SMs they go to four lone pairs of SMs if they fit, then round eight GPCs until the small one
# is full, and then round the other seven.
_SMS_WITH_KNOWN_GPCS = 132
_LONE_PAIRS, _GPCS, _SMALL_GPC_SMS = 4, 8, 8


def has_known_gpcs(device: DeviceInfo) -> bool:
    return device.sm_count == _SMS_WITH_KNOWN_GPCS


def placed_strips(strips: Strips, places: int, cluster_blocks: int) -> Strips:
    """A lone wave has no later one to keep L2 for, and a strip's edge would tear its patches."""
    if cluster_blocks == 1 and prod(strips.counts) <= places:
        return strips._replace(width=strips.counts[strips.side])
    return strips


def band_depth(strips: Strips, block: tuple[int, int], at_once: int) -> int:
    """The rows of a strip that one GPC's single blocks span, to make their patch nearly square."""
    rows = min(ceil_div(at_once, strips.width), strips.length)
    square = sqrt(GPC_BLOCKS * block[strips.side] / block[1 - strips.side])
    return ceil_div(rows, max(round(rows / square), 1))


def order_of_places(
    clusters: int, helpers: int, strips: Strips, block: tuple[int, int], cluster_blocks: int
) -> list[int]:
    """For each cluster of the grid, the one whose work it does.

    A balanced kernel's helpers trade only among themselves, as they must start first.
    """
    return [
        place
        for places in (range(helpers), range(helpers, clusters))
        if places
        for place in (
            _of_clusters(places, cluster_blocks)
            if cluster_blocks > 1
            else _of_singles(places, strips, block)
        )
    ]


def _of_singles(places: range, strips: Strips, block: tuple[int, int]) -> list[int]:
    depth = band_depth(strips, block, len(places))

    def along_bands(place: int) -> tuple[int, int]:
        row, column = divmod(place - places.start, strips.width)
        band = row // depth
        return band, -column if band % 2 else column

    return sorted(places, key=along_bands)


def _of_clusters(places: range, blocks: int) -> list[int]:
    """What a cluster multicasts gains little more, so a GPC's just follow the strip's rows."""
    by_gpc = sorted(places, key=lambda place: _gpc_of_cluster(place, blocks))
    return [places[by_gpc.index(place)] for place in places]


def _gpc_of_cluster(place: int, blocks: int) -> int:
    """The deal may start at any GPC, so one's later clusters may be counted with its neighbour."""
    dealt = place - _LONE_PAIRS * (blocks == 2)
    before_one_is_full = _GPCS * _SMALL_GPC_SMS // blocks
    if dealt < 0:
        return _GPCS - 1
    if dealt < before_one_is_full:
        return dealt % _GPCS
    return (dealt - before_one_is_full) % (_GPCS - 1)
