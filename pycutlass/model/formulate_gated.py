"""From gated_gemm's arguments to a Problem: the gate's product, with the other weight beside it."""

from collections.abc import Mapping
from dataclasses import replace

from pycutlass.model import arguments
from pycutlass.model.arguments import Options
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.formulate import formulate
from pycutlass.model.problem import Problem
from pycutlass.model.view import Operand, View


def formulate_gated(operands: Mapping[str, Operand], options: Options) -> tuple[Problem, View]:
    gate, up = (arguments.operand_of_rank(name, operands, 2) for name in ("w_gate", "w_up"))
    problem, result = formulate(operands, options, ("x", "w_gate"))
    if (up.shape, up.dtype) != (gate.shape, gate.dtype) or problem.k == 0:
        raise ArgumentValueError(
            f"w_gate is {gate.dtype.name} of shape {gate.shape} and w_up is {up.dtype.name} of "
            f"shape {up.shape}; they must have one type and one shape, of at least one row"
        )
    return replace(problem, up=up.transposed().broadcast_to(problem.b.shape)), result
