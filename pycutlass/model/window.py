"""How a convolution's A is read from its image: see ptx/core/window.cuh."""

from dataclasses import dataclass

from pycutlass.model.view import View, alignment_of

Pair = tuple[int, int]  # down the image, and across it


@dataclass(frozen=True)
class Window:
    """Row r of A's outer batch i is the result's pixel number `i * m + r`."""

    image: View  # (images, groups, height, width, channels of a group)
    filters: View  # (filters, 1, height, width, channels of a group)
    stride: Pair
    before: Pair  # the padding at the top and on the left
    dilation: Pair
    output: Pair

    @property
    def channels(self) -> int:
        return self.image.shape[-1]

    @property
    def pixel_bytes(self) -> int:
        """Of one group's channels."""
        return self.channels * self.image.dtype.itemsize

    @property
    def copy_bytes(self) -> int:
        """The widest aligned copy that stays within a pixel's channels, or 0 if they lie apart."""
        return min(self.image.row_alignment, alignment_of(self.pixel_bytes))

    @property
    def last_corner(self) -> Pair:
        """In the padded image."""
        return (self.output[0] - 1) * self.stride[0], (self.output[1] - 1) * self.stride[1]

    @property
    def last_tap(self) -> Pair:
        """From a corner."""
        height, width = self.filters.shape[2:4]
        return (height - 1) * self.dilation[0], (width - 1) * self.dilation[1]

    @property
    def reach(self) -> Pair:
        """As much of the padded image as is read."""
        (y, x), (tap_y, tap_x) = self.last_corner, self.last_tap
        return y + tap_y + 1, x + tap_x + 1

    @property
    def reads_padding(self) -> bool:
        sides = zip(self.reach, self.image.shape[2:4], strict=True)
        return any(self.before) or any(reach > size for reach, size in sides)

    def filter_rows(self) -> View:
        """(groups, filters of a group, K). Each filter's values must be evenly spaced."""
        rows = self.filters.merged(3).merged(2).merged(1)
        groups = self.image.shape[1]
        return rows.split(0, groups, rows.shape[0] // groups)
