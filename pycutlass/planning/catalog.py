"""The tilings that the planner picks from, and kernels' names."""

import re

from pycutlass.model.errors import ArgumentValueError
from pycutlass.planning.multistage import MultistageTiling
from pycutlass.planning.tiling import FAMILIES, Choice, Tiling
from pycutlass.planning.wgmma import WgmmaTiling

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


TILINGS: tuple[Tiling, ...] = (
    MultistageTiling("simt", 128, 128, 32, 64, 32),
    MultistageTiling("simt", 64, 64, 64, 32, 32),
    MultistageTiling("simt", 32, 64, 128, 32, 16),
    MultistageTiling("mma", 128, 128, 128, 64, 64),
    MultistageTiling("mma", 128, 64, 128, 32, 32),
    MultistageTiling("mma", 128, 64, 64, 64, 32),
    MultistageTiling("mma", 64, 64, 128, 32, 32),
    MultistageTiling("mma", 32, 64, 128, 32, 16),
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
    r"""(?P<family>simt|mma|wgmma) _(?P<tile>\d{1,3}x\d{1,3}x\d{1,3})
        _(?: warp(?P<warp>\d{1,3}x\d{1,3}) | (?P<schedule>[a-z]+) (?:_cluster(?P<cluster>\dx\d))?
            (?P<balanced>_balanced)? )
        (?P<swapped>_swapped)? (?:_split(?P<slices>[1-9]\d{0,2}))? (?P<placed>_placed)?""",
    re.VERBOSE | re.ASCII,
)


def parse_choice(name: object) -> Choice:
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match and (match["family"] == "wgmma") != bool(match["warp"]):
        m, n, k_bytes = map(int, match["tile"].split("x"))
        along_m, along_n = map(int, (match["warp"] or match["cluster"] or "1x1").split("x"))
        tiling = (
            MultistageTiling(match["family"], m, n, k_bytes, along_m, along_n)
            if match["warp"]
            else WgmmaTiling(
                "wgmma", m, n, k_bytes, match["schedule"], along_m, along_n, bool(match["balanced"])
            )
        )
        slices = int(match["slices"] or 1)
        placed = bool(match["placed"])
        if (
            tiling.is_well_formed()
            and slices <= MOST_SLICES
            and (tiling.can_be_placed or not placed)
        ):
            return Choice(tiling, bool(match["swapped"]), slices, placed)
    raise ArgumentValueError(
        f"kernel is {name!r}; use None, one of {', '.join(FAMILIES)}, or a name that "
        "`pycutlass kernels` lists"
    )
