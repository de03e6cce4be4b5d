"""A plan's shortest path: PyTorch tensors like the last call's, on PyTorch's own stream."""

from collections.abc import Mapping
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


class TorchReplay:
    """Checks types, shapes and strides in one C++ call, and looks up ready launches by address."""

    def __init__(self, call: Call, values: Mapping[str, Any]) -> None:
        assert isinstance(call.driver, CudaDriver)
        self._call, self._driver = call, call.driver
        self._descriptions = describe(values)[0]
        self._values = {
            name: None if name in ("a", "b", "out") else value for name, value in values.items()
        }
        self._examples = tuple(v for v in self._values.values() if isinstance(v, torch.Tensor))
        a, b, out = values["a"], values["b"], values.get("out")
        self._packed = b.description if isinstance(b, PackedWeight) else None
        tensors = (
            a,
            b.storage if self._packed else b,
            *self._examples,
            *([] if out is None else [out]),
        )
        guards = torch._C._dynamo.guards.TensorGuards
        self._matches = guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        self._current_stream = partial(torch._C._cuda_getCurrentRawStream, call.driver.ordinal)
        shape, scratch_shape = call.result.shape, (call.program.scratch_bytes,)
        self._new_result = partial(
            empty_on_gpu, shape, *allocation_arguments(shape, call.result.dtype)
        )
        self._scratch = (
            (scratch_shape, *allocation_arguments(scratch_shape, UINT8))
            if call.program.scratch_bytes
            else None
        )
        self._queues: dict[tuple[int, ...], tuple[Queue, ...]] = {}

    def run(self, a: Any, b: Any, out: Any) -> Any:
        """The result, or None if the call needs the general path. `out` is None if it was then."""
        weight = b
        if self._packed:
            if type(b) is not PackedWeight or b.description != self._packed:
                return None
            weight = b.storage
        others = self._examples if out is None else (*self._examples, out)
        if not (self._matches(a, weight, *others) if others else self._matches(a, weight)):
            return None
        try:
            result = self._new_result() if out is None else out
            key: tuple[int, ...] = (
                self._current_stream(),
                result.data_ptr(),
                a.data_ptr(),
                weight.data_ptr(),
            )
            if self._examples:
                key += tuple(map(_address_of, self._examples))
            if self._scratch:
                scratch = empty_on_gpu(*self._scratch)
                key += (scratch.data_ptr(),)
        except torch.OutOfMemoryError:
            return None
        queues = self._queues.get(key) or self._fix(key, a, b, out)
        # Under another context the first launch is refused; the general path makes ours current.
        if not queues or queues[0]()[0] is not SUCCESS:
            return None
        if len(queues) > 1:
            for queue in queues[1:]:
                checked(queue())
        return result

    def _fix(self, key: tuple[int, ...], a: Any, b: Any, out: Any) -> tuple[Queue, ...]:
        stream, result, scratch = key[0], key[1], key[-1]
        if int(cu.cuCtxGetCurrent()[1] or 0) != self._driver.context_address:
            return ()
        descriptions, words = describe(
            {**self._values, "a": a, "b": b} | ({} if out is None else {"out": out})
        )
        if descriptions != self._descriptions:  # aligned differently
            return ()
        bound = self._call.bind_as_planned((*words, result) if out is None else words, scratch)
        if len(self._queues) >= _MOST_ADDRESS_SETS:
            self._queues.clear()
        queues = tuple(
            launch.fixed(block, stream)
            for launch, _, block in bound
            if isinstance(launch, CudaLaunch)
        )
        self._queues[key] = queues
        return queues
