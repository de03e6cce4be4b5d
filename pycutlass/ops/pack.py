"""`pack`."""

from dataclasses import replace
from typing import Any

import numpy as np

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.arguments import check_operand, matrix_operand
from pycutlass.model.types import BYTE_INTEGERS, INT4, INT32, NIBBLES, UINT8, DType, parse_type
from pycutlass.model.view import View
from pycutlass.ops.operands import as_array, describe, device_for, driver_for, operand_of
from pycutlass.ops.packed_parts import Parts, code_range, parts_for
from pycutlass.ops.transfer import Transfer
from pycutlass.planning.passes import nibble_steps, repack_steps, row_sum_steps
from pycutlass.planning.steps import Program
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.arrays.kind import DeviceKind
from pycutlass.runtime.arrays.packed import PackedLayout, PackedWeight, packed_kind, packed_layout
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.executable import Executable


def pack(
    b: Any,
    *,
    dtype: Any = None,
    scale: Any = None,
    zero_point: Any = None,
    block: tuple[int, int] | None = None,
    device: Any = None,
    stream: Any = None,
) -> PackedWeight:
    """Copy a weight to the device, in the layout that kernels read fastest, for use as gemm's `b`.

    It stands for `(b - zero_point) * scale`, where `block` rows and columns share those two. With
    `dtype` int4 or uint4, `b` has one code in each byte, and the copy has two. This waits for the
    copy, so the result is ready on every stream.
    """
    extras = {"scale": scale, "zero_point": zero_point}
    values = {"b": b} | {name: as_array(each) for name, each in extras.items() if each is not None}
    if isinstance(b, PackedWeight) and len(values) == 1 and dtype is None and block is None:
        return b
    for name, value in values.items():
        if isinstance(value, PackedWeight):
            raise ArgumentTypeError(f"{name} is packed already; pass the array that it was made of")
    descriptions, given = describe(values)
    arrays: dict[str, Any] = dict(zip(values, descriptions, strict=True))
    words = dict(zip(values, given, strict=True))
    operands = {name: operand_of(name, description) for name, description in arrays.items()}
    view = matrix_operand("b", operands)
    for name, operand in operands.items():
        check_operand(name, operand)
    dtype = _code_type(view.dtype, dtype)
    driver, origin = driver_for(arrays.items(), device_for(device, words["b"])), arrays["b"][0]

    with driver.activated(), Transfer(driver, arrays, values, stream) as transfer:
        on_host = {
            name: transfer.to_host(operand, words[name])
            for name, operand in operands.items()
            if name != "b" and isinstance(operand, View)
        }
        parts = parts_for(view.shape, dtype, block, **on_host)
        layout = packed_layout("packed", parts.codes, view.shape, parts.contents)
        if isinstance(origin, DeviceKind) and origin.frees_in_stream_order:
            storage, address = transfer.empty_like("b", (layout.size,), UINT8)
        else:
            storage = Buffer(driver, layout.size)
            address = storage.address
        source = transfer.address_of("b", words["b"])
        _copy_codes(view, dtype, layout, (source, address), driver, transfer)
        _upload(parts, layout, address, driver, transfer.stream)
        driver.synchronize(transfer.stream)
    kind = packed_kind(origin, parts.contents)
    return PackedWeight(storage, address, driver, replace(view, dtype=parts.codes), kind, dtype)


def _code_type(own: DType, asked: Any) -> DType:
    dtype = own if asked is None else parse_type("dtype", asked)
    if dtype in NIBBLES and own not in BYTE_INTEGERS:
        raise ArgumentTypeError(
            f"b has type {own.name}; for dtype={dtype.name!r} it must be int8 or uint8, with one "
            "code in each element"
        )
    if dtype not in (own, *NIBBLES):
        raise ArgumentTypeError(
            f"dtype is {dtype.name} but b has type {own.name}; pack converts nothing, so use int4 "
            "or uint4, or leave dtype out"
        )
    return dtype


def _copy_codes(
    b: View,
    dtype: DType,
    layout: PackedLayout,
    addresses: tuple[int, int],
    driver: Driver,
    transfer: Transfer,
) -> None:
    rows = b.transposed() if len(b.shape) > 1 else b.with_axis(0)
    if dtype not in NIBBLES:
        steps = repack_steps(rows, layout.rows)
        steps += row_sum_steps(layout.rows, layout.sums) if layout.sums else []
        Executable(Program(tuple(steps)), driver).replay(("b", "packed")).queue(
            addresses, transfer.stream
        )
        return
    steps = nibble_steps(rows, layout.rows, dtype == INT4, View.dense("flag", INT32, (1,)))
    replay = Executable(Program(tuple(steps)), driver).replay(("b", "packed", "flag"))
    is_out_of_range, flag = np.zeros(1, INT32), transfer.temporary(INT32.itemsize)
    driver.upload(flag, is_out_of_range, transfer.stream)
    replay.queue((*addresses, flag), transfer.stream)
    driver.download(is_out_of_range, flag, transfer.stream)
    if is_out_of_range:
        codes = code_range(dtype)
        raise ArgumentValueError(
            f"b has a code out of range: those of {dtype.name} run from {codes[0]} to {codes[-1]}, "
            "one in each element"
        )


def _upload(parts: Parts, layout: PackedLayout, address: int, driver: Driver, stream: int) -> None:
    for name in ("scale", "block_scale", "zero_point"):
        view, values = getattr(layout.packing, name), getattr(parts, name)
        if view and view.size:
            memory = np.zeros(len(view.span), UINT8)
            np.ndarray(view.shape, view.dtype, memory, 0, view.strides)[...] = values
            driver.upload(address + view.offset, memory, stream)
