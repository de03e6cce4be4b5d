"""One convolution to time."""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, ClassVar

from pycutlass.bench.case import Case, Layout, Matrix
from pycutlass.model.types import FLOAT16, FLOAT32, INT8, DType, is_integer


@dataclass(frozen=True)
class ConvCase:
    """Square and channels-last, with a bias and relu. Integers are scaled for each filter too."""

    operation: ClassVar[str] = "conv2d"
    heading: ClassVar[str] = "NxCxHxW KxRxS/stride"

    batch: int
    channels: int
    side: int
    filters: int
    filter_side: int
    stride: int
    dtype: DType = INT8  # of x, w and the result
    groups: int = 1
    bare: bool = False  # floats with no bias and no relu

    @property
    def padding(self) -> int:
        return self.filter_side // 2

    @property
    def group_channels(self) -> int:
        return self.channels // self.groups

    @property
    def out_side(self) -> int:
        return (self.side + 2 * self.padding - self.filter_side) // self.stride + 1

    @property
    def shape_label(self) -> str:
        images = f"{self.batch}x{self.channels}x{self.side}x{self.side}"
        filters = f"{self.filters}x{self.filter_side}x{self.filter_side}/{self.stride}"
        return f"{images} {filters}" + f" ({self.groups} groups)" * (self.groups > 1)

    @property
    def product(self) -> Case:
        """The implicit one: a row for each pixel of the result, and a column for each filter."""
        m, k = self.batch * self.out_side**2, self.group_channels * self.filter_side**2
        rows = Matrix(self.dtype)
        return Case(m, self.filters, k, rows, Matrix(self.dtype, "column"), rows)

    @property
    def matrix_bytes(self) -> int:
        layouts = self.layouts()
        return sum(layouts[name].nbytes for name in ("x", "w", "out"))

    def in_float16(self) -> "ConvCase":
        return replace(self, dtype=FLOAT16)

    def layouts(self) -> dict[str, Layout]:
        """conv2d's array arguments, by name."""
        layouts = {
            "x": self._channels_last(self.batch, self.channels, self.side),
            "w": self._channels_last(self.filters, self.group_channels, self.filter_side),
            "out": self._channels_last(self.batch, self.filters, self.out_side),
        }
        if is_integer(self.dtype):
            return layouts | dict.fromkeys(("scale_w", "bias"), Layout.dense(FLOAT32, self.filters))
        return layouts if self.bare else layouts | {"bias": Layout.dense(self.dtype, self.filters)}

    def options(self) -> dict[str, Any]:
        """conv2d's other arguments."""
        # Saturated results would hide errors from the check. This spreads them over int8's range.
        scale = {"scale_x": 1 / sqrt(self.product.k)} if is_integer(self.dtype) else {}
        geometry = {"stride": self.stride, "padding": self.padding, "groups": self.groups}
        return {**geometry, "activation": None if self.bare else "relu", **scale}

    def _channels_last(self, count: int, channels: int, side: int) -> Layout:
        image, row, pixel, channel = Layout.dense(self.dtype, count, side, side, channels).strides
        return Layout(self.dtype, (count, channels, side, side), (image, channel, row, pixel))
