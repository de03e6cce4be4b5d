"""Which layers a module uses through their `.weight`, which is slow to read once quantised."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_DESCRIPTIONS = ("dtype", "device", "shape")


def layers_read_by(module_class: type) -> dict[str, bool]:
    """Each `name` for which `forward`, or a method that it reaches, holds `.name.weight`.

    It maps to whether any such read may want the values, and not just a type or the like.
    This reads bytecode, since running the model would need inputs and would take only one path:
    TransformerEncoderLayer reads its weights only on its fast one.
    """
    names: dict[str, bool] = {}
    waiting, seen = ["forward"], {"forward"}
    while waiting:
        for code in _definitions(module_class, waiting.pop()):
            steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
            attributes = [step.argval if step.opname in _ATTRIBUTE_LOADS else "" for step in steps]
            for name, then, last in zip(attributes, attributes[1:], attributes[2:], strict=False):
                if name and then == "weight":
                    names[name] = names.get(name, False) or last not in _DESCRIPTIONS
            waiting += set(attributes) - seen
            seen.update(attributes)
    return names


def _definitions(module_class: type, name: str) -> Iterator[CodeType]:
    """In every base too, which `super()` may reach."""
    for base in module_class.__mro__:
        member = vars(base).get(name)
        function = member.fget if isinstance(member, property) else member
        if callable(function) and inspect.isfunction(function := inspect.unwrap(function)):
            yield from _with_inner_functions(function.__code__)


def _with_inner_functions(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_functions(constant)
