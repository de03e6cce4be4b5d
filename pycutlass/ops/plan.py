"""`plan`."""

from typing import Any

from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.view import View
from pycutlass.ops.call import Call, call_for
from pycutlass.ops.gemm import prepare, split_arguments
from pycutlass.ops.operands import describe


class Plan:
    """What `pycutlass.plan` returns. `kernel` and `device` say what it chose.

    Call it as gemm, with arrays of the examples' shapes and types. What a call leaves out is taken
    from the examples, except for `out`: without it the result is a new array.
    """

    def __init__(self, a: Any, b: Any, c: Any, stream: Any, arguments: dict[str, Any]) -> None:
        given = prepare(a, b, c, **arguments)
        arguments = arguments | {"out_dtype": given.result.dtype, "device": given.driver}
        example = prepare(a, b, c, **arguments)  # as later calls will ask for it
        with example.driver.activated():
            example.load()
        self.kernel: str = example.choice.name
        self.device: str = example.driver.info.label
        self._example, self._c, self._stream = example, c, stream
        self._arguments = arguments | {"out": None}
        self._values, self._options = split_arguments(None, None, c, self._arguments)
        self._checked_call = example
        self._replays: list[Any] = [None, None]  # with `out`, and without

    def __call__(
        self, a: Any, b: Any, c: Any = None, *, out: Any = None, stream: Any = None, **changes: Any
    ) -> Any:
        is_usual = c is None and stream is None and not changes
        if (
            is_usual
            and (replay := self._replays[out is None])
            and (result := replay(a, b, out)) is not None
        ):
            return result
        if changes or c is not None:
            values, options = split_arguments(
                a, b, self._c if c is None else c, self._arguments | changes
            )
        else:
            values, options = {**self._values, "a": a, "b": b}, self._options
        if out is not None:
            values["out"] = out
        descriptions, words = describe(values)
        call = call_for(tuple(values), descriptions, options)
        if call is not self._checked_call:
            self._checked_call = self._checked(call)
        result = call.run(values, words, self._stream if stream is None else stream)
        if is_usual and self._stream is None and call.is_on_torch_alone:
            from pycutlass.ops.torch_replay import TorchReplay

            self._replays[out is None] = TorchReplay(call, values).run
        return result

    def _checked(self, call: Call) -> Call:
        for name, operand in call.operands.items():
            example = self._example.operands.get(name)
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

    def __repr__(self) -> str:
        return f"<plan for {self.kernel} on {self.device}>"


def plan(a: Any, b: Any, c: Any = None, *, stream: Any = None, **arguments: Any) -> Plan:
    """Check, choose and compile for gemm's arguments, and return a callable. Nothing is run."""
    return Plan(a, b, c, stream, arguments)
