"""float32 on the tensor cores, as three bfloat16 parts: see ptx/core/float_parts.cuh."""

from functools import cached_property

from pycutlass.model.device import DeviceInfo
from pycutlass.model.kernel import Constant, TypeName
from pycutlass.model.operand import FLOAT_PARTS
from pycutlass.model.view import round_up
from pycutlass.planning.geometry import Geometry
from pycutlass.planning.signature import PACKED, Layout
from pycutlass.planning.wgmma import WgmmaSpec

GROWTH = FLOAT_PARTS / 2  # the parts' bytes, over the operand's
MOST_SCRATCH_BYTES = 4 << 30  # that the default spends on parts
LONGEST_K_BYTES = 2**31  # so that the parts' K counts in an int32
_RUN = 64  # values of K whose parts make a stage
_LEAST_K = {"mma": 128, "wgmma": 512}  # below it, FMA may err less: see calibration/parts_error.py
_FAST_CARDS = (80, 90, 100, 103)  # the others' tensor cores are not six times as fast as their FMA


def parts_length(k: int) -> int:
    return FLOAT_PARTS * round_up(k, _RUN)


def families_worth_parts(geometry: Geometry, device: DeviceInfo) -> tuple[str, ...]:
    families = (family for family, k in _LEAST_K.items() if geometry.k_bytes >= 4 * k)
    return tuple(families) if device.capability in _FAST_CARDS else ()


class PartsSpec(WgmmaSpec):
    """A pass reads each operand where it lies, and the ring takes the parts that it writes."""

    @property
    def _own_objection(self) -> str | None:
        tiling = self.tiling
        fits = (tiling.schedule, tiling.m, tiling.k_bytes) == ("cooperative", 128, 4 * _RUN)
        if fits or self.device.capability != 90:
            return super()._own_objection
        return "its tensor cores round float32, so it needs allow_tf32=True"

    def can_read(self, layout: Layout, lines: int) -> bool:
        return True

    @cached_property
    def layouts(self) -> tuple[Layout, ...]:
        return PACKED, PACKED

    @property
    def _stage_bytes(self) -> int:
        return int(GROWTH * super()._stage_bytes)

    def _common_constants(self) -> dict[str, Constant]:
        part = TypeName("bfloat16")
        return super()._common_constants() | {"A": part, "B": part, "tile_k": parts_length(_RUN)}
