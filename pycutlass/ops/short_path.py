"""The short path: PyTorch tensors like an earlier call's, at any addresses, on PyTorch's stream.

It checks them, allocates, and queues a Replay. `gemm` and its kin, plans and the int8 layers all
take it. It is one frame of one closure, because each further call costs a twentieth of the whole.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

import torch

from pycutlass.model.errors import DeviceError
from pycutlass.ops.paths import ShortPath
from pycutlass.runtime.arrays import torch_private
from pycutlass.runtime.arrays.torch_kind import note_overwritten
from pycutlass.runtime.replay import Replay, Words

_address_of = torch.Tensor.data_ptr


def _are_aligned(addresses: Words) -> bool:
    """A tensor whose memory has been freed is at 0."""
    return not reduce(or_, addresses) & 15 and all(addresses)


def can_take_a_short_path(tensors: Sequence[Any]) -> bool:
    return torch_private.HAS_GUARDS and _are_aligned(tuple(map(_address_of, tensors)))


def short_path(
    replay: Replay,
    tensors: Sequence[Any],
    result: Any,
    numbers: Words = (),
    overlaps: Callable[[Words], object] | None = None,
) -> ShortPath | None:
    """The replay's words are `numbers`, then the addresses of the tensors, a result and scratch.

    With `overlaps`, which finds the inputs that it would overwrite, the result is the last of
    the tensors. Otherwise each call gets a new one like it.
    """
    matches = torch_private.guard_for(*tensors)
    if matches is None:
        return None
    empty, queue, ordinal = torch_private.empty_on_gpu, replay.queue, result.get_device()
    current_device, current_stream = torch_private.current_device, torch_private.current_stream
    new_result = partial(empty, tuple(result.shape), result.stride(), result.dtype)
    new_scratch = replay.scratch_bytes and partial(empty, (replay.scratch_bytes,), (1,), torch.int8)

    def accepts(words: Words) -> bool:
        return _are_aligned(words[len(numbers) :]) and not (overlaps and overlaps(words))

    check = accepts if numbers or overlaps else _are_aligned

    def run(*tensors: Any) -> Any:
        if not matches(*tensors):
            return None
        if current_device() != ordinal:
            with torch.cuda.device(ordinal):
                return run(*tensors)
        try:
            if overlaps is None:
                result = new_result()
                tensors += (result,)
            else:
                note_overwritten(result := tensors[-1])
            if new_scratch:
                tensors += (new_scratch(),)
            if queue((*numbers, *map(_address_of, tensors)), current_stream(ordinal), check):
                return result
        except (torch.OutOfMemoryError, DeviceError):
            pass  # the long path may free memory or make our context current, or else words it
        return None

    return run
