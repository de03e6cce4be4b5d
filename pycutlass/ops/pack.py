"""`pack`."""

from typing import Any

from pycutlass.model.formulate.arguments import check_operand, matrix_operand
from pycutlass.model.types import UINT8
from pycutlass.model.view import Number
from pycutlass.ops.operands import describe, device_for, driver_for, operand_of
from pycutlass.ops.transfer import Transfer
from pycutlass.planning.passes import repack_steps, row_sum_steps
from pycutlass.planning.steps import Program
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.arrays.kind import DeviceKind
from pycutlass.runtime.arrays.packed import PackedWeight, packed_layout
from pycutlass.runtime.executable import Executable


def pack(b: Any, *, device: Any = None, stream: Any = None) -> PackedWeight:
    """Copy a weight to the device, in the layout that kernels read fastest, for use as gemm's `b`.

    This waits for the copy, so the result is ready on every stream.
    """
    if isinstance(b, PackedWeight):
        return b
    (description,), (word,) = describe({"b": b})
    view = matrix_operand("b", {"b": operand_of("b", description)})
    check_operand("b", view)
    assert not isinstance(description, Number)
    driver = driver_for([("b", description)], device_for(device, word))
    rows, sums, size = packed_layout("packed", view.dtype, view.shape)
    steps = repack_steps(view.transposed() if len(view.shape) > 1 else view.with_axis(0), rows)
    steps += row_sum_steps(rows, sums) if sums else []

    with driver.activated(), Transfer(driver, {"b": description}, {"b": b}, stream) as transfer:
        executable = Executable(Program(tuple(steps)), driver)
        kind = description[0]
        if isinstance(kind, DeviceKind) and kind.frees_in_stream_order:
            storage, address = transfer.empty_like("b", (size,), UINT8)
        else:
            storage = Buffer(driver, size)
            address = storage.address
        words = transfer.address_of("b", word), address
        executable.replay(("b", "packed")).queue(words, transfer.stream)
        driver.synchronize(transfer.stream)
    return PackedWeight(storage, address, driver, view, kind)
