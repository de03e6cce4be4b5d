"""torch.ops.pycutlass: the library's results, fakes that agree with them, and no gradients."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from support import run_python

import pycutlass
from pycutlass.model.types import RESULT_TYPES
from pycutlass.ops.gemm import prepare

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402

import pycutlass.torch  # noqa: E402

ops = torch.ops.pycutlass
NAMES = ["quantize", "gemm", "gated_gemm", "grouped_gemm", "conv2d"]
EVERY_TYPE = [None, *(getattr(torch, dtype.name) for dtype in RESULT_TYPES)]


def example(name, device):
    """An operator's tensors and options. They are the layers' own kinds, to share kernels."""

    def integers(*shape):
        return torch.randint(-127, 128, shape, dtype=torch.int8, device=device)

    def floats(*shape):
        return torch.rand(shape, device=device) / 100

    x, w, rows = integers(6, 32), integers(16, 32).T, floats(6, 1)
    if name == "quantize":
        return {"x": floats(2, 3, 32)}, {}
    if name == "gemm":
        return {"a": x, "b": w, "scale_a": rows, "scale_b": floats(16), "bias": floats(16)}, {}
    if name == "gated_gemm":
        vectors = {name: floats(16) for name in ("scale_gate", "scale_up", "bias_gate", "bias_up")}
        return {"x": x, "w_gate": w, "w_up": integers(16, 32).T, "scale_x": rows, **vectors}, {}
    if name == "grouped_gemm":
        ends = torch.tensor([2, 2, 5], dtype=torch.int32, device=device)
        return {"a": x, "b": integers(3, 16, 32).mT, "ends": ends, "scale_a": rows}, {}
    x, w = (integers(*shape, 16).permute(0, 3, 1, 2) for shape in ((2, 7, 6), (16, 3, 2)))
    vectors = {"scale_x": floats(2), "scale_w": floats(16), "bias": floats(16)}
    return {"x": x, "w": w, **vectors}, {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def assert_same(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_opcheck(name, device):
    tensors, options = example(name, device)
    verdicts = torch.library.opcheck(getattr(ops, name).default, (), tensors | options)
    assert set(verdicts.values()) == {"SUCCESS"}


def test_compiled_operator_gives_the_librarys_result(name, device):
    tensors, options = example(name, device)
    operator = getattr(ops, name)
    torch.compiler.reset()
    result = torch.compile(lambda: operator(**tensors, **options), fullgraph=True)()
    assert_same(result, getattr(pycutlass, name)(**tensors, **options))


class Calls(torch.nn.Module):
    """Float16 layers of each kind, and each operator with each of `dtypes` that it can return."""

    def __init__(self, dtypes):
        super().__init__()
        self.dtypes = dtypes
        linear = pycutlass.torch.Linear.from_float
        self.layers = torch.nn.Sequential(
            pycutlass.torch.Conv2d.from_float(torch.nn.Conv2d(16, 16, 3)),
            torch.nn.Flatten(),
            pycutlass.torch.GatedMLP(*(linear(torch.nn.Linear(32, 32)) for _ in range(3))),
        )
        self.options = {name: example(name, "cpu")[1] for name in NAMES}
        self.options["gemm"] = {"alpha": 0.5, "activation": "relu"}

    def forward(self, images, tensors):
        results = [self.layers(images)]
        for name, dtype in product(NAMES, self.dtypes):
            if name != "quantize":
                results.append(
                    getattr(ops, name)(**tensors[name], **self.options[name], out_dtype=dtype)
                )
            elif dtype in (None, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2):
                results.extend(ops.quantize(tensors[name]["x"], dtype))
        return results


def exported_calls(dtypes, device):
    images = torch.randn(6, 16, 3, 4, device=device).half()
    inputs = images, {name: example(name, device)[0] for name in NAMES}
    model = Calls(dtypes).to(device)
    return model, inputs, torch.export.export(model, inputs)


def test_compilers_are_given_no_scalar_type():
    *_, program = exported_calls(EVERY_TYPE, "cpu")
    nodes = program.run_decompositions({}).graph.nodes
    calls = [node for node in nodes if str(node.target).startswith("pycutlass.")]
    assert len(calls) > 4 * len(EVERY_TYPE)
    for call in calls:
        assert not any(isinstance(x, torch.dtype) for x in (*call.args, *call.kwargs.values()))


@pytest.mark.gpu  # without one, its C++ and its kernels take a minute to build
def test_aotinductor_gives_the_eager_results(cuda, tmp_path):
    model, inputs, program = exported_calls(EVERY_TYPE, cuda)
    parts = [Calls([dtype]).to(cuda) for dtype in EVERY_TYPE]
    with ThreadPoolExecutor(len(parts)) as pool:  # one nvcc at a time would take minutes
        list(pool.map(lambda part: part(*inputs), parts))
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))
    results = torch._inductor.aoti_load_package(path)(*inputs)
    for result, expected in zip(results, model(*inputs), strict=True):
        assert result.dtype == expected.dtype
        torch.testing.assert_close(
            result.double(), expected.double(), rtol=0, atol=0, equal_nan=True
        )


def test_gradient_is_an_error(name, device):
    tensors, options = example(name, device)
    next(each for each in tensors.values() if each.is_floating_point()).requires_grad_()
    result = getattr(ops, name)(**tensors, **options)
    result = result[1] if name == "quantize" else result
    with pytest.raises(pycutlass.Error, match=f"pycutlass.{name} is for inference"):
        result.relu_().sum().backward()


def dual_call(function, x):
    with torch.no_grad(), forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    "differentiate",
    [
        dual_call,
        lambda function, x: dual_call(function, x.requires_grad_()),
        lambda function, x: torch.func.jvp(function, (x,), (x,)),
        lambda function, x: torch.func.jacfwd(function)(x),
        lambda function, x: torch.func.linearize(function, x),
        # Only the outer level has a tangent for the operator.
        lambda function, x: torch.func.jvp(
            lambda outer: torch.func.jvp(lambda inner: (inner, function(outer)), (x,), (x,)),
            (x,),
            (x,),
        ),
    ],
    ids=["dual", "dual parameter", "jvp", "jacfwd", "linearize", "nested"],
)
def test_forward_derivative_is_an_error(name, device, differentiate):
    tensors, options = example(name, device)
    operator = getattr(ops, name)
    key = [key for key, each in tensors.items() if each.is_floating_point()][-1]
    with pytest.raises(pycutlass.Error, match=f"pycutlass.{name} is for inference"):
        differentiate(lambda x: operator(**tensors | {key: x}, **options), tensors[key])


def test_forward_derivative_may_pass_an_operator_by(device):
    tensors, _ = example("gemm", device)
    one = torch.ones((), device=device)
    _, derivative = torch.func.jvp(lambda x: x * ops.gemm(**tensors), (one,), (one,))
    assert_same(derivative, ops.gemm(**tensors))


def assert_fake_gemm_agrees(a, b, **arguments):
    def meta(value):
        return value.to("meta") if isinstance(value, torch.Tensor) else value

    fake = ops.gemm(meta(a), meta(b), **{key: meta(value) for key, value in arguments.items()})
    real = prepare(a, b, **arguments).exact.result
    assert (fake.shape, fake.dtype) == (real.shape, getattr(torch, real.dtype.name))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 5, 4), (4,)),
        ((2, 1, 5, 4), (3, 4, 6)),
        ((0, 4), (4, 3)),
    ],
)
def test_fake_has_the_real_shape(a, b):
    assert_fake_gemm_agrees(torch.ones(a), torch.ones(b))


def test_fake_has_the_real_type():
    whole = torch.ones(4, dtype=torch.int32)
    variations = [
        *({}, {"alpha": 2}, {"alpha": 1.0}, {"beta": 0.5}, {"c": whole, "beta": 0.5}),
        *({"bias": whole}, {"bias": whole.float()}, {"out_dtype": torch.float16}),
        *({"activation": "relu"}, {"activation": "gelu"}),
    ]
    for dtype, arguments in product((torch.int8, torch.float8_e5m2, torch.float16), variations):
        operand = torch.ones(4, 4).to(dtype)
        assert_fake_gemm_agrees(operand, operand, **arguments)


def test_padding_may_differ_on_each_side(device):
    tensors, _ = example("conv2d", device)
    result = ops.conv2d(**tensors, padding=(0, 1, 2, 3))
    assert_same(result, pycutlass.conv2d(**tensors, padding=((0, 1), (2, 3))))
    fake = ops.conv2d(
        **{key: each.to("meta") for key, each in tensors.items()}, padding=(0, 1, 2, 3)
    )
    assert (fake.shape, fake.stride()) == (result.shape, result.stride())
    with pytest.raises(pycutlass.Error, match="top, bottom, left, right"):
        ops.conv2d(**tensors, padding=(1, 2, 3))


def test_the_librarys_errors_come_through():
    with pytest.raises(pycutlass.Error, match="columns must match"):
        ops.gemm(torch.ones(2, 3), torch.ones(4, 5))


def test_importing_pycutlass_does_not_import_pytorch():
    output, _ = run_python("import sys, pycutlass; print('torch' in sys.modules)")
    assert output.strip() == "False"


def test_no_operators_name_is_mangled_in_the_class_that_inductor_writes():
    names = [name for name in torch._C._dispatch_get_all_op_names() if "pycutlass::" in name]
    assert "pycutlass::_gated_grouped_gemm_with_type_name" in names
    assert [name for name in names if "::__" in name] == []


@pytest.mark.parametrize("sizes", [(12, 10, 14), (1, 64, 40), (64, 1, 40)], ids=str)
def test_conjugated_views_are_read_and_written_as_they_stand(device, sizes):
    def whole(*shape):
        return torch.view_as_complex(torch.randint(-4, 5, (*shape, 2), device=device).float())

    m, n, k = sizes
    for turn, *marks in itertools.product((False, True), repeat=5):
        stored = whole(k, m).T if turn else whole(m, k), whole(k, n), whole(m, n), whole(m, n)
        a, b, c, out = (x.conj() if mark else x for x, mark in zip(stored, marks, strict=True))
        for _ in range(3):  # the last takes the short path
            assert torch.equal(pycutlass.gemm(a, b, c, out=out, kernel="simt"), a @ b + c)
            assert torch.equal(pycutlass.gemm(a, b, out=out, kernel="simt"), a @ b)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("kernel", ["mma", "simt_32x64x128_warp32x16", "simt_4x32x512_direct"])
def test_every_kind_of_kernel_reads_conjugated_operands(device, dtype, kernel):
    parts = torch.randint(-4, 5, (2, 2, 37, 37), device=device).double()
    x, y = torch.complex(*parts).to(getattr(torch, dtype))
    for a, b in ((x.conj(), y), (x.T, y.mH), (x.mH, y.conj())):
        assert torch.equal(pycutlass.gemm(a, b, kernel=kernel), a @ b)
