"""The arguments that are not operands."""

from typing import Any, NamedTuple


class Options(NamedTuple):
    activation: str | None = None
    out_dtype: Any = None
    allow_tf32: bool = False
    fast_accum: bool = False
    batch_invariant: bool = False
    block_a: Any = None
    block_b: Any = None
    weight_dtype: str | None = None  # the operators' weights are bytes of 4-bit codes of this type
    epilogue: Any = None  # the user's function, and once it is traced a Function
    kernel: str | None = None
    device: Any = None
