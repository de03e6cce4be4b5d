"""Under Inductor, quantising is done once for each input, inside the kernel before it."""

import re

import pytest

import pycutlass

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch._inductor.utils import run_and_get_code  # noqa: E402

from pycutlass.torch import GatedMLP, Linear, convert  # noqa: E402
from pycutlass.torch.inductor.quantizing import quantize_with_torch  # noqa: E402


def hard_rows(dtype, device):
    """Small integers have many quotients that are halves, or within a rounding of one."""
    rows = torch.arange(-256.0, 256).clamp(
        -torch.arange(257.0)[:, None], torch.arange(257.0)[:, None]
    )
    sizes = [1, 2**-20] if dtype == torch.float16 else [1, 0.37, 2**-126, 2.0**119]
    return torch.cat([rows * size for size in sizes] + [torch.randn(99, 512)]).to(device, dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_pytorchs_form_has_the_kernels_codes(device, dtype):
    x = hard_rows(dtype, device)
    quantize = torch.compile(quantize_with_torch) if device == "cuda" else quantize_with_torch
    if device == "cuda":  # Triton flushes what is denormal
        x = x[x.abs().amax(dim=1) > 2**-100]
    torch.testing.assert_close(quantize(x), pycutlass.quantize(x), rtol=0, atol=0)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.a, self.b = (nn.Linear(32, 32) for _ in range(5))

    def forward(self, x):
        hidden = x.relu()
        return self.q(hidden), self.k(hidden), self.v(hidden), self.a(x), self.b(x)


@pytest.fixture(autouse=True)
def _nothing_from_inductors_cache():
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_layers_that_share_an_input_share_its_codes(request, device, dynamic):
    if dynamic:
        request.getfixturevalue("cuda")
    convert(model := Attention().to(device))
    x = torch.randn(2, 3, 32, device=device)
    with torch.no_grad():
        fast = torch.compile(model, fullgraph=True, dynamic=dynamic)
        results, (code,) = run_and_get_code(fast, x)
    torch.testing.assert_close(results, model(x), rtol=0, atol=0)
    # What follows the ReLU is fused. The input itself keeps our kernel.
    assert code.count("= torch.ops.pycutlass._quantize_with_type_name") == 1
    assert len(re.findall(r"= empty_strided\w+\(.*torch.int8", code)) == 1


def test_returned_codes_do_not_share_memory(device):
    def twice(x):
        return torch.ops.pycutlass.quantize(x)[0].view(-1), torch.ops.pycutlass.quantize(x)[0]

    first, second = torch.compile(twice, fullgraph=True)(torch.randn(6, 32, device=device))
    assert first.data_ptr() != second.data_ptr() and torch.equal(first, second.view(-1))


class Wide(nn.Module):
    def __init__(self, activation, returns_hidden=False):
        super().__init__()
        self.up, self.down = nn.Linear(32, 1040), nn.Linear(1040, 16)
        self.activation, self.returns_hidden = activation, returns_hidden

    def forward(self, x):
        hidden = self.up(x)
        return self.down(self.activation(hidden)), hidden if self.returns_hidden else x


@pytest.mark.parametrize(
    ("model", "epilogue"),
    [
        (lambda: Wide(nn.GELU()), "gelu"),
        (lambda: Wide(nn.GELU("tanh")), "gelu_tanh"),
        (lambda: Wide(lambda x: x * torch.sigmoid(1.702 * x)), None),
        (lambda: Wide(nn.GELU(), returns_hidden=True), None),
    ],
)
def test_a_costly_activation_of_long_rows_goes_into_the_epilogue(device, model, epilogue):
    convert(model := model().to(device, torch.bfloat16))
    x = 3 * torch.randn(2, 3, 32, device=device).bfloat16()
    with torch.no_grad():
        results, (code,) = run_and_get_code(torch.compile(model, fullgraph=True), x)
    torch.testing.assert_close(results, model(x), rtol=0, atol=0.02)
    assert re.findall(r'"activation": "(\w+)"', code) == [epilogue] * bool(epilogue)
    # Each layer is one call, which quantises too.
    assert re.findall(r"= torch.ops.pycutlass.(\w+)", code) == ["_packed_call"] * 2


def test_a_model_runs_in_the_compilers_own_graphs(cuda):
    convert(model := Attention().to(cuda))
    fast = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    with torch.inference_mode():
        for _ in range(4):
            x = torch.randn(2, 3, 32, device=cuda)
            torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0)


def test_compiled_layers_take_the_short_path_at_any_rows(any_gpu, long_calls):
    layers = (Linear.from_float(nn.Linear(32, 32, device=any_gpu)) for _ in range(3))
    model = GatedMLP(*layers)
    fast = torch.compile(model, fullgraph=True, dynamic=True)
    with torch.no_grad():
        for _ in range(2):  # PyTorch watches the first run's operators
            fast(torch.randn(2, 3, 32, device=any_gpu))
        long_calls.clear()
        inputs = [torch.randn(batch, 5, 32, device=any_gpu) for batch in (2, 9)]
        results = [fast(x) for x in inputs]
        assert long_calls == []
        torch.testing.assert_close(results, [model(x) for x in inputs], rtol=0, atol=0)


def test_a_packed_call_keeps_each_option_and_each_default(any_gpu):
    ops, scale = torch.ops.pycutlass, torch.rand(16, device=any_gpu) / 100
    w, up = torch.randint(-9, 9, (2, 16, 32), dtype=torch.int8, device=any_gpu)
    gated = {"w_gate": w.T, "w_up": up.T, "scale_gate": scale}
    calls = [
        lambda q, s, **rest: ops.gemm(q, w.T, scale_a=s, **rest),
        lambda q, s, **rest: ops.gemm(q, w.T, scale_a=s, alpha=3, bias=scale, **rest),
        lambda q, s, **rest: ops.gemm(q, w.T, scale_a=s, alpha=0.5, activation="relu", **rest),
        lambda q, s, **rest: ops.gemm(q, w.T, scale, scale_a=s, beta=2, **rest),
        lambda q, s, **rest: ops.gated_gemm(q, scale_x=s, **gated, **rest),
        lambda q, s, **rest: ops.gated_gemm(q, scale_x=s, activation="tanh", **gated, **rest),
    ]

    def products(inputs):
        pairs = zip(calls, inputs, strict=True)
        return [call(*ops.quantize(x), out_dtype=torch.float32) for call, x in pairs]

    fast = torch.compile(products, fullgraph=True, dynamic=False)
    for _ in range(3):
        inputs = [torch.randn(6, 32, device=any_gpu) for _ in calls]
        torch.testing.assert_close(fast(inputs), products(inputs), rtol=0, atol=0)
