"""The instruction paths that burn-in loads, and the size of their products."""

from dataclasses import dataclass
from typing import NamedTuple

from pycutlass.model.device import DeviceInfo
from pycutlass.model.view import ceil_div
from pycutlass.validation.conformance.cases import Case

_SIMT = ("simt_128x128x32_warp64x32", "simt_64x64x64_warp32x32")
_TENSOR_CORE = ("wgmma_128x256x128_cooperative_cluster2x1", "mma_128x128x128_warp64x64")


class BurnShape(NamedTuple):
    m: int
    n: int
    k: int
    distinct_rows: int = 1021  # a prime, so that no stuck address bit maps a row onto its copy


@dataclass(frozen=True)
class BurnPath:
    name: str
    kernels: tuple[str, ...]  # the fastest first
    operand_type: str
    k: int  # so deep that reading a result again takes a few hundredths of its product's time
    b_is_row_major: bool = False

    @property
    def result_type(self) -> str:
        return "int32" if self.operand_type == "int8" else "float32"

    def kernel_on(self, device: DeviceInfo) -> str | None:
        able = (name for name in self.kernels if Case(name, self.operand_type).runs_on(device))
        return next(able, None)

    def shape_on(self, device: DeviceInfo) -> BurnShape:
        """Whole tiles, in whole waves where the SMs come in fours."""
        return BurnShape(256 * ceil_div(device.sm_count, 4), 2048, self.k)


BURN_PATHS = (
    BurnPath("dp4a", _SIMT, "int8", 8192),
    BurnPath("tensor-int8", _TENSOR_CORE, "int8", 32768),
    BurnPath("tensor-bfloat16", _TENSOR_CORE, "bfloat16", 16384),
    BurnPath("fma", _SIMT, "float32", 4096, b_is_row_major=True),
)

_H100_SXM = "NVIDIA H100 80GB HBM3"
_REFERENCE_RATES = {
    (_H100_SXM, "dp4a"): (120.0, "this kernel, 4096^3, burst"),
    (_H100_SXM, "tensor-int8"): (1540.0, "cuBLASLt, 8192^3, burst"),
    (_H100_SXM, "tensor-bfloat16"): (738.0, "cuBLASLt, 8192^3, burst"),
    (_H100_SXM, "fma"): (49.0, "this kernel, 4096^3, burst"),
}


def reference_rate(device: DeviceInfo, path: BurnPath) -> tuple[float | None, str | None]:
    """What a sound card of this model was measured at, in 10^12 operations a second, and how."""
    return _REFERENCE_RATES.get((device.name, path.name), (None, None))
