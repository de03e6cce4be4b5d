"""A user's epilogue over tensors: the short path, streams' graphs, and PyTorch's own functions."""

from types import SimpleNamespace

import numpy as np
import pytest

import pycutlass

torch = pytest.importorskip("torch")

KERNEL = "simt_4x4x16_direct"


def whole(*shape, device):
    return torch.randint(-3, 4, shape, device=device).float()


def test_a_plan_takes_the_short_path_until_a_variable_changes(any_gpu, long_calls):
    x, w, residual, out = (
        whole(*shape, device=any_gpu) for shape in ((8, 16), (16, 12), (8, 12), (8, 12))
    )
    gain = 2.0

    def function(y):
        h = gain * y + residual
        return (h * h).sum(axis=-1), h

    planned = pycutlass.plan(x, w, epilogue=function, kernel=KERNEL)
    for given in ({}, {"out": out}):
        for change in ("none", "values", "number", "array"):
            gain = gain + 1 if change == "number" else gain
            residual = residual + 1 if change == "array" else residual.add_(change == "values")
            before = len(long_calls)
            for _ in range(3):
                results = planned(x, w, **given)
                assert all(map(torch.equal, results, function(x @ w)))
            assert len(long_calls) - before == (change != "values")
    assert results[1] is out


def test_a_plan_traces_again_if_it_cannot_see_all_that_the_function_reads(any_gpu):
    x, w, norms = (whole(*shape, device=any_gpu) for shape in ((8, 16), (16, 12), (12,)))
    model = SimpleNamespace(norms=norms)
    for function in (
        lambda y: model.norms - y,
        lambda y: norms.flip(0) - y,
        lambda y: torch.exp2(norms) - y,
    ):
        planned = pycutlass.plan(x, w, epilogue=function, kernel=KERNEL)
        for _ in range(3):
            model.norms = model.norms + norms.add_(1)
            assert torch.equal(planned(x, w), function(x @ w))


def test_masks_labels_and_arrays_of_other_kinds(device):
    x, w = whole(8, 16, device=device), whole(16, 12, device=device)
    labels, columns = torch.arange(8, device=device), np.arange(12)
    mask = torch.rand(12, device=device) < 0.5

    def function(y):
        return np.where(labels[:, None] == columns, y, 0).sum(axis=-1), np.where(mask, y, -np.inf)

    picked, masked = pycutlass.gemm(x, w, epilogue=function, kernel=KERNEL)
    assert torch.equal(picked, (x @ w).diagonal())
    assert torch.equal(masked, (x @ w).masked_fill(~mask, -np.inf))


def test_pytorchs_functions_of_y_are_refused_by_name(device):
    x = whole(4, 4, device=device)
    with pytest.raises(pycutlass.Error, match="cannot fuse PyTorch's exp"):
        pycutlass.gemm(x, x, epilogue=torch.exp)


def test_it_runs_inside_a_compiled_function(device):
    x, bias = whole(4, 4, device=device), whole(4, device=device)

    def model(x):
        return pycutlass.gemm(x, x, epilogue=lambda y: (y + bias).max(axis=-1), kernel=KERNEL) + 1

    assert torch.equal(torch.compile(model, backend="eager")(x), (x @ x + bias).amax(-1) + 1)


@pytest.mark.gpu
def test_a_graph_reads_the_arrays_when_it_is_replayed(cuda):
    points, centres, norms = (
        whole(*shape, device=cuda) for shape in ((999, 64), (700, 64), (700,))
    )
    operands = points.bfloat16(), centres.bfloat16().T

    def nearest():
        return pycutlass.gemm(*operands, epilogue=lambda y: np.argmin(norms - 2 * y, axis=-1))

    nearest()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = nearest()
    for _ in range(2):
        norms.copy_(9 * whole(700, device=cuda))
        graph.replay()
        assert torch.equal(result, (norms - 2 * points @ centres.T).argmin(-1))
