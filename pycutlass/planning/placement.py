"""Which of a wave's tiles each block of a placed kernel takes.

L2 serves one line to several SMs of a GPC at once, so a GPC's blocks should work on neighbouring
tiles. On an idle GPU, Hopper hands out blocks in a fixed order. Only speed depends on that.
"""

from functools import cache, lru_cache
from math import prod, sqrt

from pycutlass.model.device import DeviceInfo
from pycutlass.model.view import ceil_div
from pycutlass.planning.strips import Strips

GPC_BLOCKS = 16
_PLACES = bytes(range(144))  # the SMs of a whole Hopper chip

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
    clusters: int, strips: Strips, block: tuple[int, int], cluster_blocks: int
) -> bytes:
    """For each cluster of the grid, the one whose work it does."""
    if cluster_blocks > 1:
        return _of_clusters(clusters, cluster_blocks)
    return _of_singles(clusters, strips.width, band_depth(strips, block, clusters))


@lru_cache(maxsize=1024)
def _of_singles(count: int, width: int, depth: int) -> bytes:
    """Down each column of a band, and along the bands in alternate directions."""
    order = b""
    for band, start in enumerate(range(0, count, width * depth)):
        places = _PLACES[start : min(start + width * depth, count)]
        columns = range(min(width, len(places)))
        order += b"".join([places[column::width] for column in columns[:: -1 if band % 2 else 1]])
    return order


@cache
def _of_clusters(count: int, blocks: int) -> bytes:
    """What a cluster multicasts gains little more, so a GPC's just follow the strip's rows."""
    by_gpc = bytes(sorted(range(count), key=lambda place: _gpc_of_cluster(place, blocks)))
    return bytes(map(by_gpc.index, range(count)))


def _gpc_of_cluster(place: int, blocks: int) -> int:
    """The deal may start at any GPC, so one's later clusters may be counted with its neighbour."""
    dealt = place - _LONE_PAIRS * (blocks == 2)
    before_one_is_full = _GPCS * _SMALL_GPC_SMS // blocks
    if dealt < 0:
        return _GPCS - 1
    if dealt < before_one_is_full:
        return dealt % _GPCS
    return (dealt - before_one_is_full) % (_GPCS - 1)
