"""One of two processes that shard a model. Its arguments are a device and a scratch folder."""

import copy
import faulthandler
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import pycutlass
from pycutlass.torch import convert, from_pretrained, warm_up
from pycutlass.torch.schemes import SCHEMES


class Mlp(nn.Module):
    def __init__(self, inner=256):
        super().__init__()
        self.gate, self.up, self.down = (
            nn.Linear(40, inner),
            nn.Linear(40, inner),
            nn.Linear(inner, 24),
        )

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


def plan():
    return {"gate": ColwiseParallel(), "up": ColwiseParallel(), "down": RowwiseParallel()}


def assert_near(got, wanted, scheme):
    """A row-parallel layer that scales whole rows finds a scale for each rank's part."""
    tolerance = {"w8a8": 0.03, "fp8": 0.06, "fp8-block": 0.03}.get(scheme, 0.01)
    assert (got.float() - wanted.float()).norm() < tolerance * wanted.float().norm(), scheme


def check_parallelize_module(mesh, device, scheme):
    torch.manual_seed(0)
    sharded_first, x = Mlp().to(device, torch.bfloat16), torch.randn(2, 3, 40).to(device).bfloat16()
    convert(whole := copy.deepcopy(sharded_first), scheme=scheme)
    converted_first = parallelize_module(copy.deepcopy(whole), mesh, plan())
    assert (
        len(convert(parallelize_module(sharded_first, mesh, plan()), scheme=scheme).converted) == 3
    )
    wanted = whole(x.requires_grad_())
    for model in (converted_first, sharded_first):
        for name in plan():
            own, all_of_it = (each.get_submodule(name)._weights()[0] for each in (model, whole))
            assert 2 * own.to_local().nbytes == all_of_it.nbytes
            assert torch.equal(model.get_submodule(name).weight, whole.get_submodule(name).weight)
        model.load_state_dict(model.state_dict())
        with torch.no_grad():
            assert_near(model(x), wanted, scheme)
        assert_near(*(torch.autograd.grad(each(x).sum(), x)[0] for each in (model, whole)), scheme)
    return converted_first


def check_refusals(mesh, device):
    convert(model := Mlp(inner=384).to(device), scheme="w4a16")
    with pytest.raises(pycutlass.Error, match="384 inputs do not split among 2 ranks"):
        parallelize_module(model, mesh, plan())


def check_transformers_plan(device, folder):
    from tiny_models import TOKENS, logits, tiny

    if distributed.get_rank() == 0:
        tiny(num_key_value_heads=4).save_pretrained(folder / "float")
    distributed.barrier()
    for scheme in ("w4a16", "fp8-block"):
        options = {"scheme": scheme, "skip": ["lm_head"] * (scheme == "fp8-block")}
        whole = from_pretrained(folder / "float", **options, device_map=device)
        model = from_pretrained(folder / "float", **options, tp_plan="auto")
        assert model.model.layers[0].mlp.down_proj._weights()[0].to_local().shape[1] <= 128
        assert_near(logits(model), logits(whole), scheme)
        tokens = TOKENS.to(device)
        for each in (model, whole):
            each(tokens, labels=tokens).loss.backward()
        norms = (each.model.layers[0].input_layernorm.weight.grad for each in (model, whole))
        assert_near(*norms, "fp8")
        model.save_pretrained(folder / scheme)
        assert torch.equal(
            logits(from_pretrained(folder / scheme, device_map=device)), logits(whole)
        )
        assert torch.equal(logits(from_pretrained(folder / scheme, tp_plan="auto")), logits(model))


def gather_on_the_host(tensor, *group):
    """gloo takes a CUDA tensor's address for the host's in this collective, and crashes."""
    collectives = torch.ops._c10d_functional
    whole = collectives.wait_tensor(collectives.all_gather_into_tensor(tensor.cpu(), *group))
    return whole.to(tensor.device)


def main(device, folder):
    faulthandler.enable()
    overrides = torch.library.Library("_c10d_functional", "IMPL")
    overrides.impl("all_gather_into_tensor", gather_on_the_host, "CUDA")
    distributed.init_process_group("gloo")
    mesh = DeviceMesh(device, [0, 1])
    warm_up([check_parallelize_module(mesh, device, scheme) for scheme in SCHEMES][1])
    check_refusals(mesh, device)
    if find_spec("transformers"):
        check_transformers_plan(device, Path(folder))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
