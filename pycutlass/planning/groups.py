"""The table of a grouped product's rows of tiles: see ptx/kernels/list_tile_rows.cuh."""

from pycutlass.model.kernel import Kernel
from pycutlass.model.types import INT32
from pycutlass.model.view import View
from pycutlass.planning.passes import Scratch
from pycutlass.planning.steps import TileRowStep

_SHARED_BYTES = 9 * 1024
_KERNEL = Kernel(
    "list_tile_rows",
    "kernels/list_tile_rows.cuh",
    "ListTileRows",
    "TileRowParameters",
    (("shared_bytes", _SHARED_BYTES),),
    1024,
    _SHARED_BYTES,
)


def tile_row_step(ends: View, m: int, tile_m: int, scratch: Scratch) -> TileRowStep:
    return TileRowStep(_KERNEL, ends, scratch.take(INT32, (m, 4)), tile_m)


def most_tile_rows(m: int, tile_m: int, groups: int) -> int:
    """That any ends could make, with the rows that no group claims."""
    return min(m // tile_m + groups + 1, m)
