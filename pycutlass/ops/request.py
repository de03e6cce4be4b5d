"""From an operation's arguments to its result: by a short path if one fits, or else by a Call."""

import sys
from typing import Any, NamedTuple

from pycutlass.model.formulate.arguments import Formulator
from pycutlass.model.formulate.options import Options
from pycutlass.ops.call import Call, call_for
from pycutlass.ops.operands import as_array, as_block, as_number, describe, device_for
from pycutlass.ops.paths import CALL_PATHS
from pycutlass.ops.tracing import Trace
from pycutlass.runtime.replay import Words

_BLOCKS = {"block_a": "block_a", "block_b": "block_b", "block_x": "block_a", "block_w": "block_b"}
_EPILOGUE = Options._fields.index("epilogue")
_tensor_classes: set[type] = set()  # those that have a short path


class Request(NamedTuple):
    """The first of `values` decides the result's kind, and any `out` is the last."""

    formulator: Formulator
    values: dict[str, Any]
    options: tuple[Any, ...]  # in the order of Options


def request_for(
    formulator: Formulator, required: dict[str, Any], arguments: dict[str, Any]
) -> Request:
    """In `arguments`, None means left out. gemm has a quicker way of its own."""
    given = {name: value for name, value in arguments.items() if value is not None}
    given.pop("stream", None)
    for name, option in _BLOCKS.items():
        if name in given:
            given[option] = as_block(given.pop(name))
    options = tuple([given.pop(name, usual) for name, usual in Options._field_defaults.items()])
    if "c" in given:
        given["c"] = as_array(given["c"])
        given["beta"] = as_number("beta", given.get("beta", 1))
    else:
        given.pop("beta", None)
    if type(alpha := given.pop("alpha", 1)) is not int or alpha != 1:
        given["alpha"] = as_number("alpha", alpha)
    if "out" in given:
        given["out"] = given.pop("out")
    return Request(formulator, required | given, options)


def with_epilogue_traced(
    formulator: Formulator, values: dict[str, Any], options: tuple[Any, ...]
) -> Request:
    if options[_EPILOGUE] is None:
        return Request(formulator, values, options)
    trace = Trace(formulator, values, Options(*options))
    return Request(formulator, trace.values, trace.options)


def call_of(request: Request) -> Call:
    return described_call(*with_epilogue_traced(*request))[0]


def described_call(
    formulator: Formulator, values: dict[str, Any], options: tuple[Any, ...]
) -> tuple[Call, Words]:
    descriptions, words = describe(values)
    if type(words[0]) is not int:
        options = (*options[:-1], device_for(options[-1], words[0]))
    return call_for(tuple(values), descriptions, options, formulator), words


def run(
    formulator: Formulator, values: dict[str, Any], options: tuple[Any, ...], stream: Any
) -> Any:
    if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(run)(formulator, values, options, stream)
    if options[_EPILOGUE] is not None:
        _, values, options = with_epilogue_traced(formulator, values, options)
    arrays, key = tuple(values.values()), None
    if stream is None and type(arrays[0]) in _tensor_classes:
        try:
            key = (formulator, arrays[0].shape, arrays[1].shape, options, *values)
            paths = CALL_PATHS.get(key, ())
        except (AttributeError, RuntimeError, TypeError):  # the long path says what is wrong
            key, paths = None, ()
        for path in paths:
            if (result := path(*arrays)) is not None:
                return result
    if (jax := sys.modules.get("jax")) and any(isinstance(each, jax.Array) for each in arrays):
        from pycutlass.ops.xla_call import through_xla

        if (result := through_xla(Request(formulator, values, options), stream)) is not None:
            return result
    call, words = described_call(formulator, values, options)
    is_repeated = call.has_run  # a shape that comes only once is not worth a path
    result = call.run(values, words, stream)
    if is_repeated and call.is_on_torch_alone:
        _tensor_classes.add(type(arrays[0]))
        # Numbers and packed weights are left to plans: a path would not notice other ones.
        is_all_tensors = all(hasattr(array, "data_ptr") for array in arrays)
        if key and is_all_tensors and (new := call.short_path(values, words, result)):
            CALL_PATHS.add(key, new)
    return result
