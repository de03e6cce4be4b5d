"""Quantised layers for PyTorch models. Importing this also registers `torch.ops.pycutlass`."""

from pycutlass.torch.conv2d import Conv2d
from pycutlass.torch.conversion import convert
from pycutlass.torch.gated_mlp import GatedMLP
from pycutlass.torch.linear import Linear
from pycutlass.torch.operators import register_operators
from pycutlass.torch.pretrained import from_pretrained
from pycutlass.torch.warming import warm_up

register_operators()

__all__ = ["Conv2d", "GatedMLP", "Linear", "convert", "from_pretrained", "warm_up"]
