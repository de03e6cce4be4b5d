"""What TMA can read: a matrix's rows, and a convolution's windows."""

from math import gcd

from pycutlass.model.view import WIDEST_ACCESS, View
from pycutlass.model.window import Window

BLOCK_K_BYTES = 128  # its widest swizzled line
_STEP_K_BYTES = 32  # what one wgmma takes
_LARGEST_TMA_STRIDE = 2**40 - 1


def tma_can_address(view: View) -> bool:
    """Whether a tensor map can describe these rows."""
    return (
        view.row_alignment == WIDEST_ACCESS
        and all(0 <= stride <= _LARGEST_TMA_STRIDE for stride in view.strides)
        and (view.strides[-2] > 0 or view.shape[-2] == 1)
    )


def window_line_bytes(window: Window) -> int:
    """The widest lines that a pixel's channels are a whole number of."""
    return gcd(window.pixel_bytes, BLOCK_K_BYTES)


def window_corners(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    """The first corner, and the last as counted from the last pixel. Each is x and then y."""
    (top, left), (y, x), (height, width) = (
        window.before,
        window.last_corner,
        window.image.shape[2:4],
    )
    return (-left, -top), (x - left - width + 1, y - top - height + 1)


def objection_to_window(window: Window) -> str | None:
    image, pixel_bytes = window.image, window.pixel_bytes
    if pixel_bytes % _STEP_K_BYTES:
        return f"it needs a group's channels to fill a multiple of {_STEP_K_BYTES} bytes"
    lower, upper = window_corners(window)
    if (
        max(window.stride) > 8
        or max(window.last_tap) > 255
        or not all(-128 <= corner <= 127 for corner in lower + upper)
    ):
        return "TMA takes strides up to 8, and padding and filters that reach up to 127 pixels"
    is_in_order = image.without_repeats().shape == image.shape and (
        image.shape[1] == 1 or image.strides[1] == pixel_bytes
    )
    return None if is_in_order and tma_can_address(image) else "TMA cannot walk x's strides"
