"""A layer is lowered once, to a few kernels that serve every number of rows."""

import numpy as np
import pytest
from cards import CARDS, problem_for

from pycutlass.model.formulate.conv import Convolution
from pycutlass.model.formulate.gated import formulate_gated
from pycutlass.model.formulate.grouped import formulate_grouped
from pycutlass.model.formulate.options import Options
from pycutlass.model.types import BFLOAT16, INT8, INT32
from pycutlass.model.view import Number, View
from pycutlass.planning.choose import choose, chooser_for
from pycutlass.planning.program import build_program
from pycutlass.planning.quantize import quantize_program
from pycutlass.planning.steps import FinishStep, ProductStep

HOPPER = CARDS["sm_90a"]
LLAMA = ((6144, 4096), (4096, 4096), (14_336, 4096), (4096, 14_336))
W8A8 = {"vectors": ("scale_a", "scale_b", "bias"), "out_dtype": "bfloat16"}


def kernels_of(problems, card=HOPPER):
    programs = (build_program(each, choose(each, card, None), card) for each in problems)
    steps = (step for program in programs for step in program.steps)
    return {step.kernel for step in steps if isinstance(step, ProductStep | FinishStep)}


def telling_rows(problem, card=HOPPER):
    """The least and the greatest M that get each choice, and some small odd ones."""
    choice_for = chooser_for(problem, card, None)
    every = range(1, 16_385)
    ends = ({choice_for(m): m for m in order}.values() for order in (every, every[::-1]))
    return {m for some in ends for m in some} | {1, 2, 3, 5, 8}


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(
    ("dtype", "n", "k", "more"),
    [
        ("bfloat16", 4096, 4096, {}),
        ("bfloat16", 50_257, 768, {}),
        ("bfloat16", 1280, 5120, {"order": "TT"}),
        ("int8", 6144, 4096, W8A8),
        ("int8", 777, 4099, {"vectors": ("zero_point_a", "zero_point_b")}),
        ("float8_e4m3fn", 4096, 14_336, {}),
        ("float32", 1000, 1000, {}),
    ],
)
def test_gemm_has_at_most_sixteen_kernels_for_a_layer(arch, dtype, n, k, more):
    rows = telling_rows(problem_for(dtype, 64, n, k, **more), CARDS[arch])
    problems = (problem_for(dtype, m, n, k, **more) for m in rows)
    assert 1 < len(kernels_of(problems, CARDS[arch])) <= 16


def gated(m):
    weights = {name: View.dense(name, BFLOAT16, (14_336, 4096)) for name in ("w_gate", "w_up")}
    operands = {name: view.transposed() for name, view in weights.items()}
    return formulate_gated({"x": View.dense("x", BFLOAT16, (m, 4096)), **operands}, Options("silu"))


def grouped(m):
    b = View.dense("b", BFLOAT16, (16, 1536, 2048)).transposed()
    a, ends = View.dense("a", BFLOAT16, (m, 2048)), View.dense("ends", INT32, (16,))
    return formulate_grouped({"a": a, "b": b, "ends": ends}, Options())


@pytest.mark.parametrize("formulated", [gated, grouped])
def test_so_have_gates_and_groups(formulated):
    rows = telling_rows(formulated(64)[0].simplified())
    assert 1 < len(kernels_of(formulated(m)[0].simplified() for m in rows)) <= 16


@pytest.mark.parametrize(("channels", "taps", "stride"), [(256, 3, 1), (3, 7, 2), (512, 1, 1)])
def test_so_has_a_convolution_over_batches_and_image_sizes(random, channels, taps, stride):
    def problem(images, height, width):
        x = View.dense("x", INT8, (images, height, width, channels)).permuted(0, 3, 1, 2)
        w = View.dense("w", INT8, (256, taps, taps, channels)).permuted(0, 3, 1, 2)
        operands = {"x": x, "w": w, "zero_point_x": Number(True, False, False)}
        return Convolution.of(stride, taps // 2, 1, 1)(operands, Options())[0].simplified()

    sizes = (2 ** random.uniform(0, 7.5, (150, 3))).astype(int).tolist()
    assert 1 < len(kernels_of(problem(*each) for each in sizes)) <= 16


@pytest.mark.filterwarnings("error")
def test_a_huge_products_estimate_does_not_overflow():
    side = 2**30
    assert choose(problem_for("float64", side, side, side), HOPPER, None).slices == 1


def test_quantize_has_one_kernel():
    views = (View.dense("x", BFLOAT16, (m, 4096)) for m in (1, 2, 7, 129, 16_384))
    assert len({step.kernel for x in views for step in quantize_program(x, INT8).steps}) == 1


def test_a_models_layers_share_most_of_their_kernels():
    def kernels(n, k):
        rows = telling_rows(problem_for("int8", 64, n, k, **W8A8))
        return kernels_of(problem_for("int8", m, n, k, **W8A8) for m in rows)

    layers = [kernels(*shape) for shape in LLAMA]
    shared = [sum(kernel in other for other in layers) > 1 for own in layers for kernel in own]
    assert np.mean(shared) > 0.5
