"""Products as compiled code calls them: a list of tensors, and all else packed into one string.

Without a CUDA graph, PyTorch would spend longer on an operator's many arguments and on its autograd
kernel than we spend on a whole layer. A product's own `quantize` joins it in the one call.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import getitem
from typing import Any

import torch

from pycutlass.torch import fakes
from pycutlass.torch.products import PRODUCTS
from pycutlass.torch.running import Recipe, run

# For the products that can quantise: the names of the codes and of their scales.
_QUANTIZED = {"gemm": ("a", "scale_a"), "gated_gemm": ("x", "scale_x")}
_LAYERS_RANKS = {
    **dict.fromkeys(("b", "w_gate", "w_up"), 2),
    **dict.fromkeys(("scale_b", "bias", "scale_gate", "scale_up", "bias_gate", "bias_up"), 1),
}


def pack_call(match: Any, *tensors: Any, **options: Any) -> None:
    node = match.output_node()
    by_keyword = {name: options.pop(name) for name in [*options] if name.startswith("zero_point")}
    unknown: list[Any] = []  # numbers that only a run will tell
    torch.fx.map_arg(options, unknown.append)
    if unknown:
        return
    operation = node.target.__name__.removeprefix("_").partition("_with_type_name")[0]
    names = (argument.name for argument in node.target._schema.arguments)
    named = dict(zip(names, tensors, strict=False)) | by_keyword
    given = {name: each for name, each in named.items() if each is not None}
    floats = _floats_behind(operation, given) if options.get("out_dtype") else None
    if floats is not None:
        codes, scales = _QUANTIZED[operation]
        given = {
            name: floats if name == codes else it for name, it in given.items() if name != scales
        }
    call = json.dumps([operation, list(given), options, floats is not None])
    node.target, node.args, node.kwargs = _packed_call, (list(given.values()), call), {}
    node.meta["eager_input_vals"] = ([each.meta["val"] for each in given.values()], call), {}


def _floats_behind(operation: str, given: dict[str, Any]) -> Any:
    """What was quantised for this product alone, if its other tensors are a layer's; or None."""
    if operation not in _QUANTIZED or not given.keys() >= set(_QUANTIZED[operation]):
        return None
    codes, scales = (given[name] for name in _QUANTIZED[operation])
    if not all(part.target is getitem and len(part.users) == 1 for part in (codes, scales)):
        return None
    source, weights = codes.args[0], given.keys() - set(_QUANTIZED[operation])
    is_own = (
        source.target is torch.ops.pycutlass._quantize_with_type_name.default
        and (codes.args, scales.args, len(source.users)) == ((source, 0), (source, 1), 2)
        and codes.meta["val"].dtype == torch.int8
        and not source.kwargs.get("block")
    )
    is_layer = all(given[name].meta["val"].ndim == _LAYERS_RANKS.get(name) for name in weights)
    return source.args[0] if is_own and is_layer else None


@lru_cache(maxsize=1024)
def _unpacked(call: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """What runs it, and its fake. Both take the tensors."""
    operation, names, options, quantizes = json.loads(call)
    if options.get("out_dtype"):
        options["out_dtype"] = getattr(torch, options["out_dtype"])

    def plain(function: Callable[..., Any], *tensors: Any) -> Any:
        return function(**dict(zip(names, tensors)), **options)  # noqa: B905

    def quantizing(operators: Any, _: Any, x: Any, *weights: Any) -> Any:
        codes, scales = operators.quantize(x)
        function = partial(getattr(operators, operation), **{_QUANTIZED[operation][1]: scales})
        return plain(function, codes, *weights)

    if not quantizes:
        return partial(plain, PRODUCTS[operation]), partial(plain, getattr(fakes, operation))
    recipe = Recipe(operation, quantizing)

    def layer(x: Any, weight: Any, *rest: Any) -> Any:
        return run(recipe, weight.shape, x, weight, *rest)

    return layer, partial(quantizing, fakes, None)


def _run(tensors: Sequence[Any], call: str) -> Any:
    return _unpacked(call)[0](*tensors)


def _fake(tensors: Sequence[Any], call: str) -> Any:
    return _unpacked(call)[1](*tensors)


# Compiled packages call it: keep its name, its schema and what the string holds.
_LIBRARY = torch.library.Library("pycutlass", "FRAGMENT")
_LIBRARY.define("_packed_call(Tensor[] tensors, str call) -> Tensor")
_packed_call = torch.ops.pycutlass._packed_call.default
_LIBRARY.impl(_packed_call, _run, "CompositeExplicitAutograd")
_LIBRARY.impl(_packed_call, torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake(_packed_call, _fake, lib=_LIBRARY)
