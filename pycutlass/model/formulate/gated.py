"""From gated_gemm's arguments to a Problem: the gate's product, with the other weight beside it."""

from collections.abc import Mapping

from pycutlass.model.formulate.arguments import operand_of_rank
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.options import Options
from pycutlass.model.problem import Problem
from pycutlass.model.view import Argument, View


def formulate_gated(operands: Mapping[str, Argument], options: Options) -> tuple[Problem, View]:
    for name in ("w_gate", "w_up"):
        operand_of_rank(name, operands, 2)
    return formulate(operands, options, ("x", "w_gate"))
