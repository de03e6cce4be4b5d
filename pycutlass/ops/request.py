"""From keyword arguments to a Call. gemm has a shorter way of its own, as its host time counts."""

from typing import Any, NamedTuple

from pycutlass.model.formulate.arguments import Formulator, Options
from pycutlass.ops.call import Call, call_for
from pycutlass.ops.operands import as_array, as_number, describe, device_for


class Request(NamedTuple):
    call: Call
    values: dict[str, Any]
    words: tuple[Any, ...]

    def run(self, stream: Any) -> Any:
        return self.call.run(self.values, self.words, stream)


def request_for(
    formulator: Formulator, required: dict[str, Any], arguments: dict[str, Any]
) -> Request:
    """The first of `required` decides the result's kind. In `arguments`, None means left out."""
    given = {name: value for name, value in arguments.items() if value is not None}
    given.pop("stream", None)
    options = Options(**{name: given.pop(name) for name in Options._fields if name in given})
    if "c" in given:
        given["c"] = as_array(given["c"])
    else:
        given.pop("beta", None)
    factors = {name: as_number(name, given[name]) for name in ("alpha", "beta") if name in given}
    values = required | given | factors
    descriptions, words = describe(values)
    options = options._replace(device=device_for(options.device, words[0]))
    return Request(call_for(tuple(values), descriptions, options, formulator), values, words)
