"""4-bit codes in tensors: one to a byte, two to a byte in order, and as the kernels read them.

These use PyTorch's own functions, so a layer can be saved and loaded where there is no GPU.
"""

from typing import Any

import torch
from torch.nn.functional import pad

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.operand import NIBBLE_RUN
from pycutlass.model.types import NIBBLES, parse_type
from pycutlass.ops.packed_parts import code_range


def paired(codes: Any) -> Any:
    """Each two of a row in a byte, the first in its low half."""
    codes = pad(codes, (0, codes.shape[-1] % 2))
    return (codes[..., 0::2] | codes[..., 1::2] << 4).contiguous()


def unpaired(pairs: Any) -> Any:
    return torch.stack((pairs & 15, pairs >> 4), dim=-1).flatten(-2)


def to_runs(codes: Any) -> Any:
    """From unsigned codes, in the order of ptx/kernels/pack_nibbles.cuh."""
    runs = pad(codes, (0, -codes.shape[-1] % NIBBLE_RUN)).unflatten(-1, (-1, 4, 8))
    return paired(runs.mT.flatten(-3))


def from_runs(runs: Any, length: int) -> Any:
    return unpaired(runs).unflatten(-1, (-1, 8, 4)).mT.flatten(-3)[..., :length]


def pack(b: Any, dtype: str = "int4") -> Any:
    """The `pack` operator: the bytes that the other operators take beside `weight_dtype`."""
    if (code_type := parse_type("dtype", dtype)) not in NIBBLES:
        raise ArgumentTypeError(f"dtype is {dtype!r}; use 'int4' or 'uint4'")
    if b.dtype not in (torch.int8, torch.uint8) or b.ndim < 2:
        raise ArgumentTypeError(
            f"b is {b.dtype} of shape {tuple(b.shape)}; it must be an int8 or uint8 matrix, with "
            "one code in each element"
        )
    codes = code_range(code_type)
    if b.numel() and not all(int(end) in codes for end in b.aminmax()):
        raise ArgumentValueError(
            f"b has a code out of range: those of {dtype} run from {codes[0]} to {codes[-1]}"
        )
    return to_runs((b.mT - codes[0]).to(torch.uint8)).mT
