"""A plan's shortest path: PyTorch tensors like the last call's, on PyTorch's own stream.

All of it is one frame of one closure, because each further call costs a twentieth of the whole.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from pycutlass.model.types import UINT8, DType
from pycutlass.ops.call import Call
from pycutlass.ops.operands import describe
from pycutlass.runtime.arrays.packed import PackedWeight
from pycutlass.runtime.arrays.torch_kind import allocation_arguments, empty_on_gpu, note_overwritten
from pycutlass.runtime.cuda.api import SUCCESS, checked, cu
from pycutlass.runtime.cuda.driver import CudaDriver
from pycutlass.runtime.cuda.launch import CudaLaunch, Queue

_MOST_ADDRESS_SETS = 256
_address_of = torch.Tensor.data_ptr
_current_stream = torch._C._cuda_getCurrentRawStream

_Key = tuple[int, ...]  # the stream, and the addresses of the result, the operands and scratch


def with_replays(general: Callable[..., Any], replays: list[Any]) -> Callable[..., Any]:
    """`general`, but calls that fit a replay skip it. The first is for calls that give `out`."""

    def run(
        a: Any, b: Any, c: Any = None, *, out: Any = None, stream: Any = None, **changes: Any
    ) -> Any:
        replay = replays[1 if out is None else 0]
        if replay is not None and c is None and stream is None and not changes:
            matches, new_result, new_scratch, others, packed, ordinal, queues, add = replay
            weight = b
            if packed is not None:
                if type(b) is not PackedWeight or b.description != packed:
                    return general(a, b, out=out)
                weight = b.storage
            if others is None:
                fits = matches(a, weight) if out is None else matches(a, weight, out)
            else:
                fits = matches(a, weight, *others, *(() if out is None else (out,)))
            if fits:
                if out is not None:
                    note_overwritten(out)
                try:
                    result = new_result() if out is None else out
                    scratch = None if new_scratch is None else new_scratch()
                except torch.OutOfMemoryError:
                    return general(a, b, out=out)
                key: _Key = (
                    _current_stream(ordinal),
                    _address_of(result),
                    _address_of(a),
                    _address_of(weight),
                )
                if others is not None:
                    key += tuple(map(_address_of, others))
                if scratch is not None:
                    key += (_address_of(scratch),)
                try:
                    queue = queues[key]
                except KeyError:
                    queue = add(key, a, b, out)
                # Under another context a launch is refused; the general path makes ours current.
                if queue is not None and queue()[0] is SUCCESS:
                    return result
        return general(a, b, c, out=out, stream=stream, **changes)

    return run


def replay_of(call: Call, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """What `run` needs, as a plain tuple: unpacking one is quicker than reading attributes."""
    launches = _Launches(call, values)
    others = tuple(value for value in launches.others.values() if isinstance(value, torch.Tensor))
    packed = values["b"].description if isinstance(values["b"], PackedWeight) else None
    # It checks types, shapes and strides in one C++ call.
    guards = torch._C._dynamo.guards.TensorGuards(
        values["a"],
        values["b"].storage if packed else values["b"],
        *others,
        *([values["out"]] if "out" in values else []),
        dynamic_dims_sizes=None,
        dynamic_dims_strides=None,
    )
    scratch_bytes = launches.scratch_bytes
    return (
        guards.check,
        _allocator(call.result_shape, call.result_type),
        _allocator((scratch_bytes,), UINT8) if scratch_bytes else None,
        others or None,
        packed,
        launches.driver.ordinal,
        launches.queues,
        launches.add,
    )


class _Launches:
    """A call's ready launches, by address."""

    def __init__(self, call: Call, values: Mapping[str, Any]) -> None:
        assert isinstance(call.driver, CudaDriver)
        self._call, self.driver = call, call.driver
        with self.driver.activated():
            self.scratch_bytes = call.load()
        self._descriptions = describe(values)[0]
        self.others = {
            name: None if name in ("a", "b", "out") else value for name, value in values.items()
        }
        self.queues: dict[_Key, Queue] = {}

    def add(self, key: _Key, a: Any, b: Any, out: Any) -> Queue | None:
        stream, result, scratch = key[0], key[1], key[-1]
        if int(cu.cuCtxGetCurrent()[1] or 0) != self.driver.context_address:
            return None
        descriptions, words = describe(
            {**self.others, "a": a, "b": b} | ({} if out is None else {"out": out})
        )
        if descriptions != self._descriptions:  # aligned differently
            return None
        words = (*words, result) if out is None else words
        bound = self._call.bind(words)
        if isinstance(bound, int):
            if bound > self.scratch_bytes:  # the operands overlap, and must be copied first
                return None
            bound = self._call.bind_with_scratch(words, scratch)
        queues = [
            launch.fixed(block, stream)
            for launch, _, block, _ in bound
            if isinstance(launch, CudaLaunch)
        ]
        if not queues:
            return None
        if len(self.queues) >= _MOST_ADDRESS_SETS:
            self.queues.clear()
        queue = self.queues[key] = queues[0] if len(queues) == 1 else partial(_queue_all, *queues)
        return queue


def _allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
    return partial(empty_on_gpu, shape, *allocation_arguments(shape, dtype))


def _queue_all(first: Queue, *rest: Queue) -> tuple[Any]:
    status = first()
    if status[0] is SUCCESS:
        for queue in rest:
            checked(queue())
    return status
