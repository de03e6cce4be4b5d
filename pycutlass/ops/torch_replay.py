"""A plan's shortest path: PyTorch tensors like the last call's, on PyTorch's own stream.

It is a closure, because reading attributes would cost a twentieth of the whole call.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from pycutlass.model.types import UINT8
from pycutlass.ops.call import Call
from pycutlass.ops.operands import describe
from pycutlass.runtime.arrays.packed import PackedWeight
from pycutlass.runtime.arrays.torch_kind import allocation_arguments, empty_on_gpu
from pycutlass.runtime.cuda.api import SUCCESS, checked, cu
from pycutlass.runtime.cuda.driver import CudaDriver
from pycutlass.runtime.cuda.launch import CudaLaunch, Queue

_MOST_ADDRESS_SETS = 256
_address_of = torch.Tensor.data_ptr

_Key = tuple[int, ...]  # the stream, and the addresses of the result, the operands and scratch


def torch_replay(call: Call, values: Mapping[str, Any]) -> Callable[[Any, Any, Any], Any]:
    """Checks types, shapes and strides in one C++ call, and looks up ready launches by address.

    It takes a, b and `out`, which is None if it was in `values`. It returns the result, or None if
    the call needs the general path.
    """
    assert isinstance(call.driver, CudaDriver)
    ready = _ReadyLaunches(call, call.driver, values)
    find_queues = ready.queues.get
    examples = tuple(v for v in ready.others.values() if isinstance(v, torch.Tensor))
    packed = values["b"].description if isinstance(values["b"], PackedWeight) else None
    matches = torch._C._dynamo.guards.TensorGuards(
        values["a"],
        values["b"].storage if packed else values["b"],
        *examples,
        *([values["out"]] if "out" in values else []),
        dynamic_dims_sizes=None,
        dynamic_dims_strides=None,
    ).check
    current_stream = partial(torch._C._cuda_getCurrentRawStream, call.driver.ordinal)
    new_result, new_scratch = (
        partial(empty_on_gpu, shape, *allocation_arguments(shape, dtype))
        for shape, dtype in (
            (call.result.shape, call.result.dtype),
            ((call.program.scratch_bytes,), UINT8),
        )
    )
    needs_scratch = call.program.scratch_bytes > 0

    def replay(a: Any, b: Any, out: Any) -> Any:
        weight = b
        if packed:
            if type(b) is not PackedWeight or b.description != packed:
                return None
            weight = b.storage
        if examples:
            if not matches(a, weight, *examples, *(() if out is None else (out,))):
                return None
        elif not (matches(a, weight) if out is None else matches(a, weight, out)):
            return None
        try:
            result = new_result() if out is None else out
            key: _Key = (current_stream(), _address_of(result), _address_of(a), _address_of(weight))
            if examples:
                key += tuple(map(_address_of, examples))
            if needs_scratch:
                scratch = new_scratch()
                key += (_address_of(scratch),)
        except torch.OutOfMemoryError:
            return None
        queues = find_queues(key) or ready.add(key, a, b, out)
        # Under another context the first launch is refused; the general path makes ours current.
        if not queues or queues[0]()[0] is not SUCCESS:
            return None
        if len(queues) > 1:
            for queue in queues[1:]:
                checked(queue())
        return result

    return replay


class _ReadyLaunches:
    def __init__(self, call: Call, driver: CudaDriver, values: Mapping[str, Any]) -> None:
        self._call, self._driver = call, driver
        self._descriptions = describe(values)[0]
        self.others = {
            name: None if name in ("a", "b", "out") else value for name, value in values.items()
        }
        self.queues: dict[_Key, tuple[Queue, ...]] = {}

    def add(self, key: _Key, a: Any, b: Any, out: Any) -> tuple[Queue, ...]:
        stream, result, scratch = key[0], key[1], key[-1]
        if int(cu.cuCtxGetCurrent()[1] or 0) != self._driver.context_address:
            return ()
        descriptions, words = describe(
            {**self.others, "a": a, "b": b} | ({} if out is None else {"out": out})
        )
        if descriptions != self._descriptions:  # aligned differently
            return ()
        bound = self._call.bind_as_planned((*words, result) if out is None else words, scratch)
        if len(self.queues) >= _MOST_ADDRESS_SETS:
            self.queues.clear()
        queues = tuple(
            launch.fixed(block, stream)
            for launch, _, block in bound
            if isinstance(launch, CudaLaunch)
        )
        self.queues[key] = queues
        return queues
