"""Reading a call's operands: what they are, where they are, and on which stream to use them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError, Error
from pycutlass.model.view import Argument, Number
from pycutlass.runtime.arrays.kind import ArrayDescription, Description
from pycutlass.runtime.arrays.registry import describer_for, is_number
from pycutlass.runtime.devices import cuda_driver, requested_device, resolve_device
from pycutlass.runtime.driver import Driver


def describe(operands: Mapping[str, Any]) -> tuple[tuple[Description, ...], tuple[Any, ...]]:
    """Each operand's description, and its word: an address, a number, or an array on the host."""
    descriptions, words = [], []
    try:
        for name, value in operands.items():  # noqa: B007
            description, word = describer_for(type(value))(value)
            # A kernel would take a null address for an operand that was left out.
            if type(word) is int and not word and type(description) is tuple:
                _refuse_unless_empty(description[2])
            descriptions.append(description)
            words.append(word)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError, NotImplementedError) as error:
        raise ArgumentTypeError(
            f"{name} ({type(value).__name__}) cannot be used: {error}"
        ) from error
    return tuple(descriptions), tuple(words)


def _refuse_unless_empty(shape: Any) -> None:
    if 0 not in shape:
        raise TypeError("it has no memory of its own, or that has been freed")


def with_stand_ins(values: Mapping[str, Any]) -> dict[str, Any]:
    """What JAX is tracing has only a shape and a type."""
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
    return {
        name: np.broadcast_to(np.ones((), each.dtype), each.shape)
        if isinstance(each, tracer)
        else each
        for name, each in values.items()
    }


def as_number(name: str, value: Any) -> Any:
    """`alpha` or `beta`, which may come as a host array of one element."""
    if not is_number(value):
        word = describe({name: value})[1][0]
        if isinstance(word, np.ndarray) and word.size == 1:
            return word.item()
    return value


def as_array(value: Any) -> Any:
    """`c`, which may come as a number."""
    return np.asarray(value) if is_number(value) else value


def as_block(value: Any) -> Any:
    """It may come as a list, which cannot be a key."""
    return tuple(value) if isinstance(value, list) else value


def operand_of(name: str, description: Description) -> Argument:
    return (
        description if isinstance(description, Number) else description[0].view(name, description)
    )


def device_for(device: Any, leading_word: Any) -> Any:
    """PYCUTLASS_DEVICE says where host arrays go. Those that have an address stay there."""
    return device if type(leading_word) is int else requested_device(device)


def driver_for(arrays: Iterable[tuple[str, ArrayDescription]], device: Any) -> Driver:
    homes = {
        name: cuda_driver(place) if isinstance(place, int) else place
        for name, (*_, place, _) in arrays
        if place is not None
    }
    driver = resolve_device(device, next(iter(homes.values()), None))
    for name, home in homes.items():
        if home is not driver:
            raise ArgumentValueError(
                f"{name} is on {home.info.label}, but the call runs on {driver.info.label}; "
                "put every array on one device, and let `device` agree with it"
            )
    return driver


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    # PyTorch's, CuPy's and PyCUDA's names for it.
    names = [name for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name)]
    handle = getattr(stream, names[0]) if names else stream
    if not isinstance(handle, int) or isinstance(handle, bool) or not 0 <= handle < 2**64:
        raise ArgumentTypeError(
            f"stream is {stream!r}; pass a PyTorch, CuPy or PyCUDA stream, or its integer handle"
        )
    return handle


def permuted(array: Any, axes: tuple[int, ...]) -> Any:
    """Of any kind. JAX makes a copy, and the others a view."""
    return (array.permute if hasattr(array, "permute") else array.transpose)(axes)
