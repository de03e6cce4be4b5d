"""A plan's shortest path: PyTorch tensors like the last call's, on PyTorch's own stream."""

from collections.abc import Mapping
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
_current_context = cu.cuCtxGetCurrent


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
        self._current_stream = torch._C._cuda_getCurrentRawStream
        shape, scratch_shape = call.result.shape, (call.program.scratch_bytes,)
        self._result = (shape, *allocation_arguments(shape, call.result.dtype))
        self._scratch = (
            (scratch_shape, *allocation_arguments(scratch_shape, UINT8))
            if call.program.scratch_bytes
            else None
        )
        self._queues: dict[tuple[int, ...], tuple[Queue, ...]] = {}

    def run(self, a: Any, b: Any, out: Any) -> Any:
        """The result, or None if the call needs the general path. `out` is None if it was then."""
        if self._packed is None:
            tensors = (a, b) + self._examples  # noqa: RUF005
        elif type(b) is PackedWeight and b.description == self._packed:
            tensors = (a, b.storage, *self._examples)
        else:
            return None
        driver = self._driver
        if not (self._matches(*tensors) if out is None else self._matches(*tensors, out)):
            return None
        if int(_current_context()[1] or 0) != driver.context_address:
            return None
        try:
            result = empty_on_gpu(*self._result) if out is None else out
            scratch = result if self._scratch is None else empty_on_gpu(*self._scratch)
        except torch.OutOfMemoryError:
            return None
        key = (
            self._current_stream(driver.ordinal),
            result.data_ptr(),
            scratch.data_ptr(),
            *map(_address_of, tensors),
        )
        queues = self._queues.get(key) or self._fix(key, a, b, out)
        if not queues:
            return None
        for queue in queues:
            if (returned := queue())[0] is not SUCCESS:
                checked(returned)
        return result

    def _fix(self, key: tuple[int, ...], a: Any, b: Any, out: Any) -> tuple[Queue, ...]:
        stream, result, scratch, *_ = key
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
