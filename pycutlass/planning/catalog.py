"""The tilings that there are, the few that the default picks from, and kernels' names."""

import re
from functools import lru_cache

from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import ArgumentValueError
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.float_parts import PartsSpec
from pycutlass.planning.multistage import MultistageSpec
from pycutlass.planning.signature import Signature
from pycutlass.planning.spec import Spec
from pycutlass.planning.tiling import (
    FAMILIES,
    NARROW,
    Choice,
    DirectTiling,
    MultistageTiling,
    Tiling,
    WgmmaTiling,
)
from pycutlass.planning.weight_only import WeightOnlySpec
from pycutlass.planning.wgmma import WgmmaSpec

MOST_SLICES = 256
_CLUSTERS = ((1, 1), (2, 1), (1, 2))
_ALONE, _PAIRS, _FOURS = _CLUSTERS[:1], _CLUSTERS[1:], ((4, 1),)


def _wgmma(
    schedule: str,
    m: int,
    widths: tuple[int, ...],
    clusters: tuple[tuple[int, int], ...],
    k_bytes: int = 128,
) -> list[Tiling]:
    return [
        WgmmaTiling("wgmma", m, n, k_bytes, schedule, *cluster)
        for n in widths
        for cluster in clusters
    ]


_THIN = (
    MultistageTiling("mma", 128, 32, 128, 32, 32),
    MultistageTiling("mma", 32, 128, 128, 32, 32),
    MultistageTiling("mma", 64, 32, 128, 32, 16),
    MultistageTiling("mma", 16, 64, 128, 16, 16),
    MultistageTiling("mma", 64, 16, 128, 16, 16),
    MultistageTiling("mma", 32, 32, 128, 16, 16),
    MultistageTiling("mma", 16, 128, 128, 16, 32),
)
_OF_ONE_WIDTH: tuple[Tiling, ...] = (
    MultistageTiling("simt", 128, 128, 32, 64, 32),
    MultistageTiling("simt", 64, 64, 64, 32, 32),
    MultistageTiling("simt", 32, 64, 128, 32, 16),
    MultistageTiling("simt", 32, 64, 64, 32, 16),
    MultistageTiling("simt", 64, 32, 64, 32, 16),
    MultistageTiling("simt", 64, 64, 32, 32, 32),
    MultistageTiling("simt", 128, 32, 64, 32, 32),
    MultistageTiling("simt", 128, 16, 128, 32, 16),
    MultistageTiling("simt", 64, 16, 64, 32, 16),
    MultistageTiling("simt", 32, 32, 64, 32, 16),
    MultistageTiling("mma", 128, 128, 128, 64, 64),
    MultistageTiling("mma", 128, 64, 128, 32, 32),
    MultistageTiling("mma", 128, 64, 64, 64, 32),
    MultistageTiling("mma", 64, 64, 128, 32, 32),
    MultistageTiling("mma", 32, 64, 128, 32, 16),
    MultistageTiling("mma", 64, 128, 128, 32, 64),
    MultistageTiling("mma", 128, 64, 128, 64, 32),
    MultistageTiling("mma", 16, 64, 64, 16, 32),
    MultistageTiling("mma", 32, 32, 64, 32, 16),
    *_THIN,
    *_wgmma("solo", 16, (32, 48, 64, 80, 112, 128), _ALONE, k_bytes=256),
    *_wgmma("solo", 32, (32, 48, 64, 80, 96), _ALONE, k_bytes=256),
    *_wgmma("solo", 64, (32, 48), _ALONE, k_bytes=256),
    *_wgmma("solo", 64, (80, 112), _CLUSTERS[:2], k_bytes=256),
    *_wgmma("solo", 64, (64,), _CLUSTERS + _FOURS, k_bytes=256),
    *_wgmma("solo", 64, (96, 128), _CLUSTERS, k_bytes=256),
    *_wgmma("solo", 64, (40, 48, 56, 72, 80, 104, 112), _FOURS, k_bytes=256),
    *_wgmma("solo", 64, (*range(80, 129, 8), 144, 160), _FOURS),
    *_wgmma("pingpong", 64, (128, 256), _ALONE),
    *_wgmma("pingpong", 128, (64,), _ALONE),
    *_wgmma("pingpong", 128, (112, 128), _CLUSTERS),
    *_wgmma("pingpong", 128, (144, 160, 176, 192), _PAIRS),
    *_wgmma("cooperative", 128, (64, *range(80, 145, 8), 160, 192, 224, 256), _CLUSTERS),
    *_wgmma("cooperative", 128, (152, 168, 176, 184, 200, 208, 216, 232, 240), _PAIRS),
    *_wgmma("cooperative", 192, (80, 96, 104, 112, 128, 160, 176, 192), _CLUSTERS),
    *_wgmma("cooperative", 192, (144, 168), _PAIRS),
    *_wgmma("cooperative", 256, (64, 80, 88, 96), _CLUSTERS[:2]),
    *_wgmma("cooperative", 256, (104, 112, 120, 128, 136), _CLUSTERS),
    *_wgmma("cooperative", 256, (144, 152, 160), _PAIRS),
)

# A name spells its kernel out, so it keeps working even if it leaves the list above.
_NAME = re.compile(
    r"""(?P<family>simt|mma|wgmma) _(?P<tile>\d{1,3}x\d{1,3}x\d{1,5})
        _(?: warp(?P<warp>\d{1,3}x\d{1,3}(?:x[1-9]\d\d)?)
           | (?P<direct>direct)
           | (?P<schedule>[a-z]+) (?P<rs>_rs)? (?:_cluster(?P<cluster>\dx\d))?
             (?P<retired>_balanced)? )
        (?P<swapped>_swapped)? (?:_split(?P<slices>[1-9]\d{0,2}))? (?P<placed>_placed)?""",
    re.VERBOSE | re.ASCII,
)


def _tiling_of(match: re.Match[str]) -> Tiling:
    family, (m, n, k_bytes) = match["family"], map(int, match["tile"].split("x"))
    if match["direct"]:
        return DirectTiling(family, m, n, k_bytes)
    along_m, along_n, *along_k = map(int, (match["warp"] or match["cluster"] or "1x1").split("x"))
    if match["warp"]:
        return MultistageTiling(family, m, n, k_bytes, along_m, along_n, *along_k)
    return WgmmaTiling(
        family, m, n, k_bytes, match["schedule"], along_m, along_n, bool(match["rs"])
    )


def parse_choice(name: object) -> Choice:
    if isinstance(name, str) and name == NARROW.name:
        return Choice(NARROW)
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match and (match["family"] == "wgmma") == bool(match["schedule"]):
        tiling = _tiling_of(match)
        slices = int(match["slices"] or 1)
        placed = bool(match["placed"])
        if (
            tiling.is_well_formed()
            and slices <= MOST_SLICES
            and (tiling.can_be_placed or not placed)
            and (match["schedule"] == "cooperative" or not match["retired"])
        ):
            return Choice(tiling, bool(match["swapped"]), slices, placed)
    raise ArgumentValueError(
        f"kernel is {name!r}; use None, one of {', '.join(FAMILIES)}, or a name that "
        "`pycutlass kernels` lists"
    )


# What the default picks from. `python -m calibration.shortlist` shows which earn a place.
_SHORTLIST = """
    16x32x256_solo 16x48x256_solo 16x64x256_solo 16x112x256_solo 32x32x256_solo 32x48x256_solo
    32x64x256_solo 64x32x256_solo 64x48x256_solo_cluster4x1 64x64x256_solo 64x64x256_solo_cluster2x1
    64x64x256_solo_cluster4x1 64x80x128_solo_cluster4x1 64x80x256_solo 64x96x128_solo_cluster4x1
    64x96x256_solo_cluster2x1 64x112x128_solo_cluster4x1 64x128x256_solo_cluster2x1
    64x144x128_solo_cluster4x1 64x160x128_solo_cluster4x1 64x256x128_pingpong 128x128x128_pingpong
    128x128x128_pingpong_cluster1x2 128x128x128_pingpong_cluster2x1 128x144x128_pingpong_cluster1x2
    128x144x128_pingpong_cluster2x1 128x160x128_pingpong_cluster1x2 128x160x128_pingpong_cluster2x1
    128x192x128_pingpong_cluster2x1 128x64x128_cooperative 128x80x128_cooperative
    128x96x128_cooperative 128x96x128_cooperative_cluster1x2 128x112x128_cooperative_cluster2x1
    128x128x128_cooperative_cluster2x1 128x144x128_cooperative_cluster1x2
    128x144x128_cooperative_cluster2x1 128x160x128_cooperative_cluster1x2
    128x176x128_cooperative_cluster2x1 128x192x128_cooperative_cluster2x1
    128x208x128_cooperative_cluster1x2 128x224x128_cooperative_cluster2x1
    128x256x128_cooperative_cluster1x2 128x256x128_cooperative_cluster2x1 192x80x128_cooperative
    192x112x128_cooperative_cluster1x2 192x128x128_cooperative 192x128x128_cooperative_cluster1x2
    192x144x128_cooperative_cluster1x2 192x160x128_cooperative_cluster1x2 256x64x128_cooperative
    256x112x128_cooperative_cluster2x1 256x128x128_cooperative 256x128x128_cooperative_cluster1x2
    256x160x128_cooperative_cluster2x1
"""
_WEIGHT_ONLY = """
    simt_32x64x128_warp16x32x128
    mma_8x16x2048_warp8x16x256 mma_8x32x2048_warp8x32x256 mma_8x48x2048_warp8x48x256
    mma_8x32x1024_warp8x32x128 mma_8x64x1024_warp8x64x128 mma_8x96x1024_warp8x96x128
    mma_8x64x512_warp8x64x128 mma_8x112x512_warp8x112x128 mma_8x128x512_warp8x128x128
    mma_8x160x512_warp8x80x128 mma_8x224x512_warp8x112x128 mma_16x16x2048_warp16x16x256
    mma_16x32x2048_warp16x32x256 mma_16x48x2048_warp16x48x256 mma_16x32x1024_warp16x32x128
    mma_16x48x1024_warp16x48x128 mma_16x64x512_warp16x64x128 mma_16x112x512_warp16x112x128
    mma_16x224x512_warp16x112x128 mma_32x32x1024_warp32x32x128 mma_32x48x1024_warp32x48x128
    mma_32x64x1024_warp32x64x128 mma_64x64x256_warp64x32x128 mma_64x128x256_warp64x32x128
    mma_64x128x128_warp64x32x128
    wgmma_8x32x1024_sliced_rs wgmma_8x48x1024_sliced_rs wgmma_8x112x1024_sliced_rs
    wgmma_16x32x1024_sliced_rs wgmma_16x48x1024_sliced_rs wgmma_16x112x1024_sliced_rs
    wgmma_16x128x512_cooperative_rs wgmma_16x192x512_cooperative_rs wgmma_16x256x512_cooperative_rs
    wgmma_32x64x512_solo_rs wgmma_32x128x512_cooperative_rs wgmma_32x256x512_cooperative_rs
    wgmma_48x64x512_solo_rs wgmma_48x128x512_cooperative_rs wgmma_64x64x512_solo_rs
    wgmma_64x128x512_cooperative_rs wgmma_64x192x256_cooperative_rs wgmma_64x256x256_cooperative_rs
    wgmma_96x64x256_solo_rs wgmma_96x128x256_cooperative_rs wgmma_96x256x256_cooperative_rs
    wgmma_112x256x256_cooperative_rs wgmma_128x64x256_solo_rs wgmma_128x128x256_cooperative_rs
    wgmma_128x128x256_pingpong_rs wgmma_128x192x256_cooperative_rs wgmma_128x256x256_cooperative_rs
    wgmma_128x256x256_cooperative_rs_cluster1x2 wgmma_144x256x256_cooperative_rs
    wgmma_160x128x256_cooperative_rs wgmma_160x192x256_cooperative_rs
    wgmma_176x192x256_cooperative_rs wgmma_192x128x256_cooperative_rs
"""
WEIGHT_ONLY_TILINGS = tuple(parse_choice(name).tiling for name in _WEIGHT_ONLY.split())
# For float32 as three parts.
PARTS_TILINGS: tuple[Tiling, ...] = (
    MultistageTiling("mma", 128, 64, 128, 64, 32),
    MultistageTiling("mma", 64, 64, 128, 32, 32),
    MultistageTiling("mma", 32, 64, 128, 32, 16),
    *_THIN,
    *_wgmma("cooperative", 128, (64, 96, 128), _ALONE, k_bytes=256),
    *_wgmma("cooperative", 128, (112, 128, 144), _PAIRS[:1], k_bytes=256),
)
# A thread to a tile; threads along K, for a K-major B; and along N too, for any other.
_DIRECT = """
    1x1x16 1x4x16 4x1x16 8x1x16 4x4x16 8x4x16
    1x1x128 1x1x512 1x1x4096 1x1x16384 1x4x128 1x4x512 1x4x2048
    4x4x128 4x4x512 4x4x4096 8x4x128 8x4x512
    1x32x512 1x128x128 4x32x64 4x32x512 4x128x128
"""
DIRECT_TILINGS = tuple(parse_choice(f"simt_{name}_direct").tiling for name in _DIRECT.split())
TILED = _OF_ONE_WIDTH + WEIGHT_ONLY_TILINGS
# What `pycutlass kernels` lists and `tune` searches.
TILINGS = tuple(dict.fromkeys(TILED + PARTS_TILINGS + DIRECT_TILINGS))
DEFAULT_TILINGS = (
    *(tiling for tiling in _OF_ONE_WIDTH if tiling.family != "wgmma"),
    *(parse_choice(f"wgmma_{name}").tiling for name in _SHORTLIST.split()),
    *WEIGHT_ONLY_TILINGS,
)
OFFERED_TILINGS = frozenset((*DEFAULT_TILINGS, *PARTS_TILINGS, *DIRECT_TILINGS))


@lru_cache(maxsize=1024)
def spec_of(tiling: Tiling, signature: Signature, device: DeviceInfo) -> Spec[Tiling]:
    if isinstance(tiling, WgmmaTiling):
        return (PartsSpec if signature.is_full_float32 else WgmmaSpec)(tiling, signature, device)
    if isinstance(tiling, DirectTiling):
        return DirectSpec(tiling, signature, device)
    assert isinstance(tiling, MultistageTiling)
    kind = WeightOnlySpec if tiling.converts_weights else MultistageSpec
    return kind(tiling, signature, device)


def window_sums_tiling(signature: Signature, device: DeviceInfo) -> Tiling:
    """For the product of one column that adds up a convolution's windows."""
    names = ("wgmma_128x16x128_pingpong", "mma_64x64x128_warp32x32", "simt_64x64x64_warp32x32")
    tilings = (parse_choice(name).tiling for name in names)
    return next(each for each in tilings if not spec_of(each, signature, device).objection)
