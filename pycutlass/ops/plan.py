"""`plan`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate.function import without_own
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.view import View
from pycutlass.ops.call import Call, call_for
from pycutlass.ops.gemm import prepare, split_arguments
from pycutlass.ops.operands import describe
from pycutlass.ops.tracing import Trace
from pycutlass.runtime.arrays.packed import PackedWeight


# A partial, because calling one costs the host a third of a microsecond less than `__call__`.
class Plan(partial[Any]):
    """What `pycutlass.plan` returns. `kernel` and `device` say what it chose.

    Call it as gemm, with arrays of the examples' shapes and types. What a call leaves out is taken
    from the examples, except for `out`: without it the result is a new array.
    """

    kernel: str
    device: str

    def __repr__(self) -> str:
        return f"<plan for {self.kernel} on {self.device}>"


def plan(a: Any, b: Any, c: Any = None, *, stream: Any = None, **arguments: Any) -> Plan:
    """Check, choose and compile for gemm's arguments, and return a callable. Nothing is run."""
    general = _GeneralPath(a, b, c, stream, arguments)
    planned = Plan(_with_short_paths(general) if general.example.is_on_torch_alone else general.run)
    planned.kernel, planned.device = general.example.choice.name, general.example.driver.info.label
    return planned


def _with_short_paths(general: "_GeneralPath") -> Callable[..., Any]:
    from torch.compiler import disable, is_dynamo_compiling

    short_paths = general.short_paths

    def run(
        a: Any, b: Any, c: Any = None, *, out: Any = None, stream: Any = None, **changes: Any
    ) -> Any:
        if is_dynamo_compiling():  # it must not trace addresses and launches
            return disable(run)(a, b, c, out=out, stream=stream, **changes)
        found = short_paths[1 if out is None else 0]
        if found is not None and c is None and stream is None and not changes:
            path, others, packed, still_holds = found
            if still_holds is not None and not still_holds():
                return general.run(a, b, out=out)
            weight = b
            if packed is not None:
                weight = b.storage if getattr(b, "description", None) == packed else None
            if others:
                result = path(a, weight, *others) if out is None else path(a, weight, *others, out)
            else:
                result = path(a, weight) if out is None else path(a, weight, out)
            if result is not None:
                return result
        return general.run(a, b, c, out=out, stream=stream, **changes)

    return run


class _GeneralPath:
    def __init__(self, a: Any, b: Any, c: Any, stream: Any, arguments: dict[str, Any]) -> None:
        given = prepare(a, b, c, **arguments)
        arguments = arguments | {"out_dtype": given.result_type, "device": given.driver}
        self.example = prepare(a, b, c, **arguments)  # as later calls will ask for it
        with self.example.driver.activated():
            self.example.load()
        self._c, self._stream = c, stream
        self._arguments = arguments | {"out": None}
        self._values, self._options = split_arguments(None, None, c, self._arguments)
        self._checked_call = self.example
        # With `out`, and without: a short path, the arrays after `b`, a packed b's description,
        # and the test of whether an epilogue's variables are as they were.
        self.short_paths: list[Any] = [None, None]

    def run(
        self,
        /,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        out: Any = None,
        stream: Any = None,
        **changes: Any,
    ) -> Any:
        is_usual = c is None and not changes
        if is_usual:
            values, options = {**self._values, "a": a, "b": b}, self._options
        else:
            values, options = split_arguments(
                a, b, self._c if c is None else c, self._arguments | changes
            )
        if out is not None:
            values["out"] = out
        still_holds = None
        if options.epilogue is not None:
            trace = Trace(formulate, values, options)
            values, options, still_holds = trace.values, trace.options, trace.still_holds
            is_usual &= still_holds is not None
        descriptions, words = describe(values)
        call = call_for(tuple(values), descriptions, options)
        if call is not self._checked_call:
            self._checked_call = self._checked(call)
        stream = self._stream if stream is None else stream
        result = call.run(values, words, stream)
        is_direct = stream is None and call.is_on_torch_alone and self.example.is_on_torch_alone
        if is_usual and is_direct and (path := call.short_path(values, words, result)):
            others = [values[name] for name in call.lowering.arrays if name != "out"][2:]
            packed = b.description if type(b) is PackedWeight else None
            self.short_paths[out is None] = path, tuple(others), packed, still_holds
        return result

    def _checked(self, call: Call) -> Call:
        for name, operand in without_own(call.exact.operands).items():
            example = self.example.exact.operands.get(name)
            if (
                isinstance(operand, View)
                and isinstance(example, View)
                and (operand.shape, operand.dtype) != (example.shape, example.dtype)
            ):
                raise ArgumentValueError(
                    f"{name} is {operand.dtype.name} of shape {operand.shape}, but the plan is "
                    f"for {example.dtype.name} of shape {example.shape}; make another plan"
                )
        return call
