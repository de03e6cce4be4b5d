"""The rules of gemm on complex operands: `alpha * a @ b + beta * c + bias`, and nothing more."""

from collections.abc import Mapping

from pycutlass.model.epilogue import Accumulator, Epilogue, Source
from pycutlass.model.errors import ArgumentTypeError, ArgumentValueError
from pycutlass.model.formulate.arguments import number
from pycutlass.model.formulate.options import Options
from pycutlass.model.operand import Format, Operand
from pycutlass.model.problem import LARGEST_DIMENSION, Problem
from pycutlass.model.types import COMPLEXES, real_type
from pycutlass.model.view import Argument, View

COMPLEX_OPERANDS = ("a", "b", "alpha", "c", "beta", "bias", "out")
_REAL_ONLY_OPTIONS = (
    "activation",
    "epilogue",
    "batch_invariant",
    "block_a",
    "block_b",
    "weight_dtype",
)


def has_complex_operand(operands: Mapping[str, Argument]) -> bool:
    multiplied = (operands.get(name) for name in ("a", "b"))
    return any(isinstance(each, View) and each.dtype in COMPLEXES for each in multiplied)


def check_complex_call(operands: Mapping[str, Argument], options: Options) -> None:
    unwanted = [name for name in _REAL_ONLY_OPTIONS if getattr(options, name)]
    unwanted += [name for name in operands if name not in COMPLEX_OPERANDS]
    if unwanted:
        raise ArgumentTypeError(
            f"{unwanted[0]} is only for real operands; complex ones take alpha, beta, c and bias"
        )


def complex_problem(
    a: View,
    b: View,
    out: View,
    sources: Mapping[str, Source],
    operands: Mapping[str, Argument],
    options: Options,
) -> Problem:
    """Its epilogue has only sources, which planning/complex_form.py applies."""
    if max(*a.shape[-2:], b.shape[-2]) > LARGEST_DIMENSION // 2:
        raise ArgumentValueError(
            f"a complex product's M, N and K may each be {LARGEST_DIMENSION // 2:,} at most"
        )
    sources = {name: each for name, each in sources.items() if name != "row_scale"}
    if not number("alpha", operands).is_one:
        sources["alpha"] = Source(numbers=("alpha",))
    form = Format.of(real_type(a.dtype), bool(options.allow_tf32))
    epilogue = Epilogue(Accumulator(0, a.dtype.name), a.dtype, sources)
    return Problem(Operand(a, form), (Operand(b, form),), out, epilogue)
