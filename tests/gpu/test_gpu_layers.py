"""The other operations at full size, with their default kernels, on tensors and in graphs."""

import pytest

import pycutlass


def replayed(torch, work, before_replay):
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    before_replay()
    graph.replay()
    return result


@pytest.mark.parametrize(
    ("channels", "side", "taps", "stride"), [(3, 97, 7, 2), (64, 56, 3, 1), (256, 27, 3, 2)]
)
def test_a_convolution_agrees_with_torch(torch, random_bytes, channels, side, taps, stride):
    x = random_bytes(9, side, side + 1, channels).permute(0, 3, 1, 2)
    w = random_bytes(160, taps, taps, channels).permute(0, 3, 1, 2)
    geometry = {"stride": stride, "padding": (taps // 2, 1)}
    result = replayed(torch, lambda: pycutlass.conv2d(x, w, **geometry), x.bitwise_not_)
    wanted = torch.nn.functional.conv2d(x.double(), w.double(), **geometry).round()
    assert torch.equal(result.double(), wanted)
    assert result.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("groups", "m"), [(7, 5003), (200, 901)])
def test_a_graph_reads_the_ends_at_each_replay(torch, random_bytes, groups, m):
    a, b = random_bytes(m, 1040), random_bytes(groups, 1296, 1040).mT
    ends = torch.zeros(groups, dtype=torch.int32, device="cuda")
    later = torch.randint(m, (groups,)).sort().values
    result = replayed(torch, lambda: pycutlass.grouped_gemm(a, b, ends), lambda: ends.copy_(later))
    *parts, unused = a.double().tensor_split(later)
    wanted = torch.cat([part @ weight.double() for part, weight in zip(parts, b, strict=True)])
    assert torch.equal(result.double(), torch.nn.functional.pad(wanted, (0, 0, 0, len(unused))))


@pytest.mark.parametrize("tokens", [16, 3001])
def test_a_gated_product_of_quantised_rows(torch, random_bytes, tokens):
    x = torch.randn(tokens, 2048, dtype=torch.bfloat16, device="cuda")
    gate, up = random_bytes(2, 5632, 2048).mT

    def work():
        q, scales = pycutlass.quantize(x)
        return q, scales, pycutlass.gated_gemm(q, gate, up, scale_x=scales, scale_gate=3e-4)

    q, scales, result = replayed(torch, work, x.normal_)
    assert ((q * scales - x).abs() <= 0.501 * scales).all()
    first, second = (q.double() @ weight.double() * scales for weight in (gate, up))
    wanted = torch.nn.functional.silu(3e-4 * first) * second
    torch.testing.assert_close(result.double(), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("framework", ["cupy", "jax.numpy"])
def test_a_convolutions_result_is_of_the_images_kind(framework):
    library = pytest.importorskip(framework)
    x, w = library.ones((2, 4, 5, 6), "int8"), library.ones((8, 4, 3, 3), "int8")
    result = pycutlass.conv2d(x, w)
    assert type(result) is type(x) and result.shape == (2, 8, 3, 4) and (result == 36).all()
