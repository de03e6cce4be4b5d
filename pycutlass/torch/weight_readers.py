"""Which layers a module uses through their `.weight`, and so cannot do without in float."""

import dis
import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def layers_read_by(module_class: type) -> set[str]:
    """Each `name` for which `forward`, or a method that it reaches, holds `.name.weight`.

    This reads bytecode, since running the model would need inputs and would take only one path:
    TransformerEncoderLayer reads its weights only on its fast one.
    """
    names: set[str] = set()
    waiting, seen = ["forward"], {"forward"}
    while waiting:
        for code in _definitions(module_class, waiting.pop()):
            steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
            attributes = [step.argval if step.opname in _ATTRIBUTE_LOADS else "" for step in steps]
            names.update(name for name, then in pairwise(attributes) if name and then == "weight")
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
