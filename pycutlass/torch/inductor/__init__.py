"""Rewrites of Inductor's graphs. They need its private names, and are left out without them."""

import sys
from contextlib import suppress
from functools import cache

import torch

from pycutlass.torch.inductor.packed_calls import pack_call
from pycutlass.torch.inductor.quantizing import rewrite_quantize
from pycutlass.torch.products import PRODUCTS

_PASSES = "torch._inductor.fx_passes.post_grad"


def register_rewrites() -> None:
    """Importing Inductor takes seconds, so this does nothing until someone else has."""
    if _PASSES in sys.modules:
        _register()


@cache
def _register() -> None:
    with suppress(ImportError, AttributeError, IndexError, TypeError):
        from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

        passes = sys.modules[_PASSES].pass_patterns
        rewrites = [("quantize", 0, rewrite_quantize), *((name, 1, pack_call) for name in PRODUCTS)]
        for name, turn, rewrite in rewrites:
            twin = getattr(torch.ops.pycutlass, f"_{name}_with_type_name").default
            register_graph_pattern(CallFunctionVarArgs(twin), pass_dict=passes[turn])(rewrite)
