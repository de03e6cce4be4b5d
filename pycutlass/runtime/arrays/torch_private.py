"""PyTorch's private names. If one has moved, calls are slower and nothing else changes.

They are what torch.compile's own generated code calls. The public forms cost the host three to ten
times as much.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch


def _found(name: str) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return None


def _empty_on_gpu(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


# It allocates on the current device.
empty_on_gpu = _found("_C._dynamo.guards._empty_strided_cuda") or _empty_on_gpu
current_device = _found("_C._cuda_getDevice") or torch.cuda.current_device
current_stream = _found("_C._cuda_getCurrentRawStream") or (
    lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream
)
# Scratch memory as a bare address, which is cheaper than a tensor. It takes a size and a stream.
allocate = _found("_C._cuda_cudaCachingAllocator_raw_alloc") or (
    lambda size, stream: torch.cuda.caching_allocator_alloc(size, stream=stream)
)
free = _found("_C._cuda_cudaCachingAllocator_raw_delete") or torch.cuda.caching_allocator_delete
_TensorGuards = _found("_C._dynamo.guards.TensorGuards")
HAS_GUARDS = _TensorGuards is not None
_included_keys = _found("_C._dispatch_tls_local_include_set")
_forward_ad = _found("autograd.forward_ad")
# It is 0 unless a TorchDispatchMode is watching.
dispatch_modes = _found("_C._len_torch_dispatch_stack") or (lambda: 1)


def may_have_tangents() -> bool:
    return getattr(_forward_ad, "_current_level", 0) >= 0


def is_untraced() -> bool:
    """Whether no tracer, transform or mode in this thread wants to see each operator."""
    if _included_keys is None or dispatch_modes():
        return False
    keys = torch.DispatchKey
    return not _included_keys().remove(keys.BackendSelect).remove(keys.ADInplaceOrView).raw_repr()


def guard_for(*tensors: Any) -> Callable[..., bool] | None:
    """One C++ call that says whether others have these classes, types, shapes and strides."""
    try:
        guards = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    except TypeError:  # its arguments have changed
        return None
    check: Callable[..., bool] = guards.check
    return check
