"""The short path: PyTorch tensors like an earlier call's, at any addresses, on PyTorch's stream.

It checks them, allocates, and queues a Replay. `gemm` and its kin, plans and the int8 layers all
take it. It is one frame of one closure, because each further call costs a twentieth of the whole.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import starmap
from operator import or_
from typing import Any

import torch

from pycutlass.model.errors import DeviceError
from pycutlass.ops.paths import ShortPath
from pycutlass.runtime.arrays import torch_private
from pycutlass.runtime.arrays.torch_kind import note_overwritten
from pycutlass.runtime.replay import Replay, Words

Layout = tuple[tuple[int, ...], tuple[int, ...], Any]  # a shape, its strides and a type

_address_of = torch.Tensor.data_ptr


def _are_aligned(addresses: Words) -> bool:
    """A tensor whose memory has been freed is at 0."""
    return not reduce(or_, addresses) & 15 and all(addresses)


def can_take_a_short_path(tensors: Sequence[Any]) -> bool:
    """PyTorch's guards turn down a tensor that is given twice."""
    is_distinct = len(set(map(id, tensors))) == len(tensors)
    return torch_private.HAS_GUARDS and is_distinct and _are_aligned((*map(_address_of, tensors),))


def layout_of(tensor: Any) -> Layout:
    return tuple(tensor.shape), tensor.stride(), tensor.dtype


def short_path(
    replay: Replay,
    examples: Sequence[Any],
    result_layout: Layout | list[Layout | None],
    numbers: Words = (),
    overlaps: Callable[[Words], object] | None = None,
) -> ShortPath | None:
    """The replay's words are `numbers`, then the addresses of the tensors, a result and scratch.

    With `overlaps`, which finds the inputs that it would overwrite, the result is the last of the
    tensors. Otherwise each call gets a new one. A list of layouts gives a tuple of results, and has
    None in the place of that last tensor.
    """
    if (matches := torch_private.guard_for(*examples)) is None:
        return None
    ordinal, has_other_devices = examples[0].get_device(), torch.cuda.device_count() > 1
    empty, allocate, free = torch_private.empty_on_gpu, torch_private.allocate, torch_private.free
    current_stream, current_device = torch_private.current_stream, torch_private.current_device
    queue, scratch_bytes = replay.queue, replay.scratch_bytes
    several = result_layout if isinstance(result_layout, list) else None
    shape, strides, dtype = ((), (), None) if isinstance(result_layout, list) else result_layout
    new_layouts = [*filter(None, several or ())]
    is_plain = len(examples) == 2 and not numbers
    accepts = partial(_accepts, len(numbers), overlaps) if numbers or overlaps else _are_aligned

    def run(*tensors: Any) -> Any:
        if not matches(*tensors):
            return None
        if has_other_devices and current_device() != ordinal:
            with torch.cuda.device(ordinal):
                return run(*tensors)
        stream = current_stream(ordinal)
        try:
            if several is not None:
                new = [*starmap(empty, new_layouts)]
                words = (*numbers, *map(_address_of, tensors), *map(_address_of, new))
                if overlaps is not None:
                    note_overwritten(tensors[-1])
                    new.insert(several.index(None), tensors[-1])
                result: Any = tuple(new)
            elif overlaps is not None:
                note_overwritten(result := tensors[-1])
                words = (*numbers, *map(_address_of, tensors))
            elif is_plain:  # the commonest call, for which `map` would be a twentieth of the time
                (a, b), result = tensors, empty(shape, strides, dtype)
                words = (a.data_ptr(), b.data_ptr(), result.data_ptr())
            else:
                result = empty(shape, strides, dtype)
                words = (*numbers, *map(_address_of, tensors), result.data_ptr())
            if not scratch_bytes:
                return result if queue(words, stream, accepts) else None
            scratch = allocate(scratch_bytes, stream)
            try:
                words += (scratch,)
                return result if queue(words, stream, accepts) else None
            finally:
                free(scratch)
        except (torch.OutOfMemoryError, DeviceError):
            return None  # the long path may free memory or make our context current

    return run


def _accepts(numbers: int, overlaps: Callable[[Words], object] | None, words: Words) -> bool:
    return _are_aligned(words[numbers:]) and not (overlaps and overlaps(words))
