"""A narrow weight as `pack` makes it, which is how users are to pass one."""

from dataclasses import replace
from typing import Any

from pycutlass.bench.case import Layout
from pycutlass.bench.workload import Workload
from pycutlass.model.types import NIBBLES
from pycutlass.model.view import View
from pycutlass.ops.pack import pack
from pycutlass.runtime.arrays.device_array import DEVICE_ARRAY, Buffer, DeviceArray
from pycutlass.runtime.arrays.packed import Contents, PackedWeight, packed_kind


def is_packed(case: Workload) -> bool:
    return case.product.b.dtype in NIBBLES


def packed(arguments: dict[str, Any], dtype: Any, **placement: Any) -> PackedWeight:
    """gemm's `b`, with its zero points and any block scales."""
    parts = {"zero_point": arguments.get("zero_point_b")}
    if block := arguments.get("block_b"):
        parts |= {"scale": arguments["scale_b"], "block": block}
    return pack(arguments["b"], dtype=dtype, **parts, **placement)


def with_packed(arguments: dict[str, Any], weight: PackedWeight) -> dict[str, Any]:
    """gemm's arguments, without those that the weight now holds."""
    held = ["zero_point_b", "block_b"] + (["scale_b"] if arguments.get("block_b") else [])
    return {name: value for name, value in arguments.items() if name not in held} | {"b": weight}


def stand_ins(case: Workload, nowhere: Buffer, **other_layouts: Layout) -> dict[str, Any]:
    """The operation's arguments, with arrays that can be planned with but have no memory."""
    layouts = {name: layout.in_bytes() for name, layout in (case.layouts() | other_layouts).items()}
    arguments = {name: DeviceArray(nowhere, *layout) for name, layout in layouts.items()}
    if not is_packed(case):
        return arguments | case.options()
    block, dtype = case.product.block_b, case.product.b.dtype
    parts = {name: (layout.dtype, layout.shape) for name, layout in layouts.items()}
    contents = Contents(None, block, block and parts["scale_b"], parts.get("zero_point_b"))
    kind = packed_kind(DEVICE_ARRAY, contents)
    b = replace(View("b", *layouts["b"]), dtype=dtype)
    weight = PackedWeight(nowhere, nowhere.address, nowhere.driver, b, kind, dtype)
    return with_packed(arguments | case.options(), weight)
