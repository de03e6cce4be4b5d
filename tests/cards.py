"""Real cards' descriptions, for planning and compiling without them."""

from pycutlass.model.device import DeviceInfo
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.formulate.options import Options
from pycutlass.model.types import UINT8, parse_type
from pycutlass.model.view import View
from pycutlass.planning.choose import choose
from pycutlass.planning.program import build_program

CARDS = {
    card.arch: card
    for card in (
        DeviceInfo("cuda:0", "T4", 75, 40, 4 << 20, 64 << 10),
        DeviceInfo("cuda:0", "A100", 80, 108, 40 << 20, 163 << 10),
        DeviceInfo("cuda:0", "L4", 89, 58, 48 << 20, 99 << 10),
        DeviceInfo("cuda:0", "H100", 90, 132, 50 << 20, 227 << 10, clusters_of_four=30),
        DeviceInfo("cuda:0", "RTX 5090", 120, 170, 96 << 20, 99 << 10),
    )
}


def planned_for(arch, *arguments, kernel=None, **options):
    """The choice and the program."""
    problem = problem_for(*arguments, **options)
    choice = choose(problem, CARDS[arch], kernel)
    return choice, build_program(problem, choice, CARDS[arch])


def problem_for(dtype, m=4096, n=4096, k=4096, order="TN", vectors=(), weight=None, **options):
    """In `order`, as in BLAS, T is row-major and N column-major."""

    def matrix(name, rows, columns, letter):
        if letter == "T":
            return View.dense(name, parse_type(name, dtype), (rows, columns))
        return matrix(name, columns, rows, "T").transposed()

    operands = {"a": matrix("a", m, k, order[0]), "b": matrix("b", k, n, order[1])}
    if weight == "int4":  # in groups of 128
        operands["b"] = View.dense("b", UINT8, (n, k // 2)).transposed()
        operands["scale_b"] = View.dense("scale_b", operands["a"].dtype, (k // 128, n))
        options |= {"weight_dtype": weight, "block_b": (128, 1)}
    elif weight:
        operands["b"] = View.dense("b", parse_type("b", weight), (n, k)).transposed()
    for name in vectors:
        vector_type = parse_type(name, "int32" if "zero_point" in name else "float32")
        operands[name] = View.dense(name, vector_type, (m if name.endswith("_a") else n,))
    return formulate(operands, Options(**options))[0].simplified()
