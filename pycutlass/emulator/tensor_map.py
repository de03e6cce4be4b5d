"""The emulator's tensor maps, under the rules of cuTensorMapEncodeTiled and Im2col."""

import struct

from pycutlass.model.errors import DeviceError
from pycutlass.runtime.driver import TENSOR_MAP_BYTES, TensorMapShape

_TAG = b"tnsormap"


def encode_tensor_map(shape: TensorMapShape, base: int) -> bytes:
    """The words of `Tensor` in machine/tma.cpp."""
    line_bytes = shape.box[0] * shape.element_bytes
    rules = {
        "elements must have 1, 2, 4 or 8 bytes": shape.element_bytes in (1, 2, 4, 8),
        "only 4-byte elements round to tf32": shape.element_bytes == 4 or not shape.round_to_tf32,
        "the base must be aligned to 16 bytes": 0 <= base < 2**57 and base % 16 == 0,
        "each extent must be from 1 to 2^32": all(1 <= size <= 2**32 for size in shape.extents),
        "each stride must be a multiple of 16 bytes, from 0 to below 2^40": all(
            0 <= stride < 2**40 and stride % 16 == 0 for stride in shape.stride_bytes
        ),
        "each side of the box must be from 1 to 256": all(1 <= side <= 256 for side in shape.box),
        "the box's lines must have 16, 32, 64 or 128 bytes": line_bytes in (16, 32, 64, 128),
    }
    corners, steps = (0,) * 4, (0, 0)
    if walk := shape.walk:
        corners, steps = (*walk.lower, *walk.upper), walk.steps
        rules["each corner must be from -128 to 127"] = all(-128 <= at <= 127 for at in corners)
        rules["each step must be from 1 to 8"] = all(1 <= step <= 8 for step in steps)
    for rule, is_met in rules.items():
        if not is_met:
            raise DeviceError(f"cannot encode a tensor map: {rule} ({shape} at {base:#x})")
    words = (
        shape.element_bytes,
        *shape.extents,
        *shape.stride_bytes,
        line_bytes,
        shape.box[1],
        shape.round_to_tf32,
    )
    packed = struct.pack("<q8s11q6h", base, _TAG, *words, *corners, *steps)
    return packed.ljust(TENSOR_MAP_BYTES, b"\0")
