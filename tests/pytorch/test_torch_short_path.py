"""The short path gives the long path's results, and gives way wherever it could be wrong."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python

import pycutlass
from pycutlass.ops.paths import CALL_PATHS

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from pycutlass.torch import Conv2d, GatedMLP, Linear  # noqa: E402


class Watching(TorchDispatchMode):
    """Under it, layers call the operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, inputs=(), options=None):
        self.seen.append(str(operator))
        return operator(*inputs, **(options or {}))


def by_operators(layer, x):
    with Watching() as mode:
        result = layer(x)
    assert "pycutlass.quantize.default" in mode.seen
    return result


def integers(*shape, device):
    return torch.randint(-9, 10, shape, dtype=torch.int8, device=device)


def exact(a, b):
    return (a.double() @ b.double()).int()


def linear(inputs=32, outputs=16, bias=True):
    return Linear.from_float(nn.Linear(inputs, outputs, bias))


def images(batch, memory_format):
    return torch.randn(batch, 16, 5, 4).contiguous(memory_format=memory_format)


LAYERS = {
    "linear": (linear, lambda rows: torch.randn(rows, 32)),
    "unbiased": (lambda: linear(bias=False), lambda rows: torch.randn(1, rows, 32)),
    "ragged": (lambda: linear(37, 16), lambda rows: torch.randn(rows, 37)),
    "gated": (
        lambda: GatedMLP(linear(), linear(bias=False), linear(16, 16)),
        lambda rows: torch.randn(rows, 32),
    ),
    "channels-last": (
        lambda: Conv2d.from_float(nn.Conv2d(16, 16, 3, padding=1)),
        lambda rows: images(rows, torch.channels_last),
    ),
    "channels-first": (
        lambda: Conv2d.from_float(nn.Conv2d(16, 16, 3)),
        lambda rows: images(rows, torch.contiguous_format),
    ),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_layers_share_paths_whatever_the_addresses_and_rows(any_gpu, long_calls, kind):
    make_layer, make_input = LAYERS[kind]
    layers = [make_layer().to(any_gpu) for _ in range(2)]
    for rows in (1, 6, 3):
        layers[0](make_input(rows).to(any_gpu))
    long_calls.clear()
    calls = [(each, make_input(rows).to(any_gpu)) for rows in (6, 1, 3, 6) for each in layers]
    results = [layer(x) for layer, x in calls]
    assert long_calls == []
    for result, (layer, x) in zip(results, calls, strict=True):
        torch.testing.assert_close(
            result, by_operators(layer, x), rtol=0, atol=0, check_stride=True
        )


@pytest.mark.parametrize("kind", ["unbiased", "ragged", "gated"])
def test_a_new_number_of_tokens_needs_no_new_recording(any_gpu, long_calls, kind):
    make_layer, make_input = LAYERS[kind]
    layer, inputs = make_layer().to(any_gpu), [make_input(m).to(any_gpu) for m in (5, 2, 70)]
    layer(inputs[0])
    long_calls.clear()
    results = [layer(x) for x in inputs]
    assert long_calls == []
    expected = [by_operators(layer, x) for x in inputs]
    torch.testing.assert_close(results, expected, rtol=0, atol=0, check_stride=True)
    assert torch.equal(layer(inputs[2].half()), by_operators(layer, inputs[2].half()))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.load_state_dict(linear().state_dict()),
        lambda layer: setattr(layer, "bias", None),
        lambda layer: setattr(layer, "bias", layer.bias.half()),
        lambda layer: setattr(layer, "bias", nn.Parameter(layer.bias + 1, requires_grad=False)),
        lambda layer: setattr(layer, "bias", layer.weight_scale),
        lambda layer: setattr(layer.bias, "data", layer.bias.repeat(2)[1:17]),
        lambda layer: setattr(layer.weight_scale, "data", layer.weight_scale.repeat(2)[::2]),
    ],
)
def test_a_layer_follows_its_tensors(any_gpu, change):
    layer, x = linear().to(any_gpu), torch.randn(6, 32, device=any_gpu)
    before = layer(x)
    change(layer)
    assert torch.equal(layer(x), by_operators(layer, x)) and not torch.equal(layer(x), before)


def test_a_layer_takes_inputs_of_one_shape_however_they_lie(any_gpu):
    layer, memory = linear().to(any_gpu), torch.randn(12 * 32 + 1, device=any_gpu)
    rows = memory[:-1].view(12, 32)
    for x in 2 * (rows[:6], memory[1:].view(12, 32)[:6], rows[::2], rows[0].expand(6, 32)):
        assert torch.equal(layer(x), by_operators(layer, x.contiguous()))
    assert torch.equal(layer(rows[1]), layer(rows[:6])[1])


def test_tracers_and_transforms_still_see_a_layer_that_has_a_path(any_gpu):
    layer, x, y = linear().to(any_gpu), *torch.randn(2, 6, 32, device=any_gpu)
    layer(x)
    for trace in (torch.jit.trace, lambda f, x: torch.fx.experimental.proxy_tensor.make_fx(f)(x)):
        assert torch.equal(trace(layer, x)(y), layer(y))
    assert torch.equal(torch.vmap(layer)(torch.stack((x, y)))[1], layer(y))
    with pytest.raises(pycutlass.Error, match="no forward derivative"), forward_ad.dual_level():
        layer(forward_ad.make_dual(x, y))
    with pytest.raises(pycutlass.Error, match="lazily negated"):
        layer(x._neg_view())


def test_an_input_that_needs_a_gradient_is_quick_too(any_gpu, long_calls):
    layer, x = linear().to(any_gpu), torch.randn(6, 32, device=any_gpu, requires_grad=True)
    with torch.no_grad():
        expected = layer(x)
    long_calls.clear()
    result = layer(x)
    assert torch.equal(result, expected) and long_calls == []
    result.relu_().sum().backward()
    torch.testing.assert_close(x.grad, (expected > 0).float() @ layer.weight)


@pytest.mark.parametrize("kind", ["gemm", "plan", "packed"])
@pytest.mark.parametrize("k", [32, 37])
def test_a_repeated_product_takes_it_at_new_addresses(any_gpu, long_calls, kind, k):
    def operands():
        return integers(6, k, device=any_gpu), integers(16, k, device=any_gpu).T

    def as_given(b):
        return pycutlass.pack(b) if kind == "packed" else b

    (a, b), bias = operands(), torch.arange(16, dtype=torch.int32, device=any_gpu)
    alpha = 1 if kind == "gemm" else 3
    multiply = (
        pycutlass.plan(a, as_given(b), alpha=alpha, bias=bias)
        if kind != "gemm"
        else lambda a, b, **out: pycutlass.gemm(a, b, bias=bias, **out)
    )
    kept = []
    for turn in range(6):
        if turn == 3:
            long_calls.clear()
        (a, b), out = operands(), bias.new_empty(6, 16)
        kept += (a, b, out, multiply(a, as_given(b)), multiply(a, as_given(b), out=out))
        assert kept[-1] is out and torch.equal(out, alpha * exact(a, b) + bias)
        assert torch.equal(kept[-2], out)
    assert long_calls == []


def test_a_path_gives_way_to_overlap_misalignment_and_freed_memory(any_gpu, long_calls):
    memory = torch.randint(-9, 10, (3 * 256 + 1,), device=any_gpu).float()
    a, b, out = memory[:-1].view(3, 16, 16)
    for _ in range(3):
        pycutlass.gemm(a, b, out=out)
    long_calls.clear()
    shifted = memory[1:257].view(16, 16)
    for first, target in ((shifted, out), (a, memory[128:384].view(16, 16)), (a, a)):
        memory.copy_(memory.remainder(7))
        expected = first.double() @ b.double()
        assert torch.equal(pycutlass.gemm(first, b, out=target).double(), expected)
    assert len(long_calls) == 3
    freed = a.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(pycutlass.Error, match="freed"):
        pycutlass.gemm(freed, b, out=out)


def test_a_tensor_given_twice_makes_no_path_that_would_never_fit(any_gpu):
    a = torch.eye(16, device=any_gpu)
    CALL_PATHS.clear()
    for _ in range(4):
        assert torch.equal(pycutlass.gemm(a, a), a)
    assert not CALL_PATHS


def test_numbers_are_never_taken_from_an_earlier_call(any_gpu):
    a, b = integers(6, 32, device=any_gpu), integers(16, 32, device=any_gpu).T
    for alpha in (1, 1, 1, 2, 2, 2, 3):
        assert torch.equal(pycutlass.gemm(a, b, alpha=alpha), alpha * exact(a, b))


def test_threads_share_a_path(any_gpu):
    layer, inputs = linear().to(any_gpu), list(torch.randn(8, 6, 32, device=any_gpu))
    expected, turns = [layer(x) for x in inputs], 200 if any_gpu == "cuda" else 5

    def agrees(index):
        return all(torch.equal(layer(inputs[index]), expected[index]) for _ in range(turns))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(agrees, range(8)))


def test_a_path_follows_the_current_stream(cuda):
    layer, x = linear().to(cuda), torch.randn(6, 32, device=cuda)
    expected, late = layer(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        result = layer(late.copy_(x))
    torch.cuda.synchronize()
    assert torch.equal(result, expected)


def test_all_works_when_pytorchs_private_names_have_moved(device):
    script = """
        import sys, torch, torch._dynamo, torch._inductor.pattern_matcher
        hidden = [
            (torch._C._dynamo.guards, "_empty_strided_cuda"),
            (torch._C._dynamo.guards, "TensorGuards"),
            (torch._C, "_dispatch_tls_local_include_set"),
            (torch._C, "_len_torch_dispatch_stack"),
            (torch._C, "_cuda_getCurrentRawStream"),
            (torch._C, "_cuda_getDevice"),
            (torch._C, "_cuda_cudaCachingAllocator_raw_alloc"),
            (torch._C, "parse_schema"),
            (torch._subclasses.functional_tensor, "FunctionalTensorMode"),
            (torch.autograd.forward_ad, "_current_level"),
        ]
        kept = [(it, name, vars(it).pop(name)) for it, name in hidden if name in vars(it)]
        import pycutlass.torch
        for owner, name, value in kept:  # PyTorch itself still needs them
            setattr(owner, name, value)
        layer = torch.nn.Linear(32, 16, device=sys.argv[1])
        x = torch.randn(6, 32, device=sys.argv[1])
        int8 = pycutlass.torch.Linear.from_float(layer)
        for _ in range(3):
            assert (int8(x) - layer(x)).abs().max() < 0.05
    """
    run_python(script, device)


@pytest.mark.parametrize("kind", ["gemm", "plan"])
def test_a_compiled_function_may_call_the_library_itself(any_gpu, kind):
    def operands():
        return integers(6, 32, device=any_gpu), integers(16, 32, device=any_gpu).T

    multiply = pycutlass.gemm if kind == "gemm" else pycutlass.plan(*operands())
    torch.compiler.reset()
    compiled = torch.compile(lambda a, b: multiply(a, b) + 1, backend="eager")
    for a, b in [operands() for _ in range(5)]:
        assert torch.equal(compiled(a, b), exact(a, b) + 1)
