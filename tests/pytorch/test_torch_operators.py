"""torch.ops.pycutlass: the library's results, fakes that agree with them, and no gradients."""

from itertools import product

import pytest
from support import run_python

import pycutlass
from pycutlass.ops.gemm import prepare

torch = pytest.importorskip("torch")

import pycutlass.torch  # noqa: E402

ops = torch.ops.pycutlass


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


@pytest.fixture(params=["quantize", "gemm", "gated_gemm", "grouped_gemm", "conv2d"])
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


def test_gradient_is_an_error(name, device):
    tensors, options = example(name, device)
    next(each for each in tensors.values() if each.is_floating_point()).requires_grad_()
    result = getattr(ops, name)(**tensors, **options)
    result = result[1] if name == "quantize" else result
    with pytest.raises(pycutlass.Error, match=f"pycutlass.{name} is for inference"):
        result.relu_().sum().backward()


def assert_fake_gemm_agrees(a, b, **arguments):
    def meta(value):
        return value.to("meta") if isinstance(value, torch.Tensor) else value

    fake = ops.gemm(meta(a), meta(b), **{key: meta(value) for key, value in arguments.items()})
    real = prepare(a, b, **arguments).result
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
