"""Tensors that are not what they seem, and autograd's view of `out`."""

import numpy as np
import pytest
from operations import OPERATIONS, PRODUCTS, each_of
from support import SIMT

import pycutlass

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def tensors(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setenv("PYCUTLASS_DEVICE", "emulator")
    elif not torch.cuda.is_available():
        pytest.skip("needs PyTorch with a GPU")
    return lambda *arrays: [torch.from_numpy(array).to(request.param) for array in arrays]


def wrapped(tensor):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    return AsyncCollectiveTensor(tensor)


@each_of(OPERATIONS)
def test_a_wrapper_tensor_is_refused(tensors, operation):
    x, *rest, bias = tensors(*operation.arrays(), np.full(32, 100, np.float32))
    with pytest.raises(pycutlass.Error, match=r"AsyncCollectiveTensor.*\.wait\(\)"):
        operation(wrapped(x), *rest)
    if operation.bias:
        assert (operation(x, *rest, **{operation.bias: bias}) == 164).all()
        with pytest.raises(pycutlass.Error, match=f"{operation.bias} .*pass a plain tensor"):
            operation(x, *rest, **{operation.bias: wrapped(bias)})


@each_of(PRODUCTS)
def test_a_bias_whose_memory_was_freed_is_refused(gpu, operation):
    *arrays, bias = (torch.from_numpy(x).cuda() for x in (*operation.arrays(), np.ones(32)))
    bias.untyped_storage().resize_(0)  # as sharded training does between uses
    with pytest.raises(pycutlass.Error, match="no memory of its own"):
        operation(*arrays, **{operation.bias: bias})


@each_of(PRODUCTS)
def test_overwriting_a_saved_tensor_stops_the_backward_pass(tensors, operation):
    *arrays, out, w = tensors(*operation.arrays(), *np.ones((2, *operation.result), np.float32))
    loss = (w.requires_grad_() * out).sum()
    operation(*arrays, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_every_call_of_a_plan_counts_as_a_change(tensors):
    a, b, out = tensors(*PRODUCTS["gemm"].arrays(), np.ones((16, 32), np.float32))
    planned = pycutlass.plan(a, b, kernel=SIMT)
    versions = [planned(a, b, out=out)._version for _ in range(4)]
    assert versions == sorted(set(versions))


@each_of(PRODUCTS)
def test_a_tracked_result_cannot_be_out(tensors, operation):
    *arrays, leaf = tensors(*operation.arrays(), np.ones(operation.result, np.float32))
    tracked = leaf.requires_grad_() * 2
    with pytest.raises(pycutlass.Error, match="autograd tracks"):
        operation(*arrays, out=tracked)
    assert (tracked == 2).all()
    assert (operation(*arrays, out=leaf) == 64).all()
    with torch.inference_mode():
        assert (operation(*arrays, out=tracked.clone()) == 64).all()


def test_two_vectors_give_an_array_of_no_dimensions(gemm):
    result = gemm(np.ones(5, np.int8), np.ones(5, np.int8), kernel=SIMT)
    assert (type(result), result.shape, result.item()) == (np.ndarray, (), 5)
