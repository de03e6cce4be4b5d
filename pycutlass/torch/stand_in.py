"""What `layer.weight` and `layer.bias` give: tensors with the float layer's type and shape.

Most code that asks wants only a type, a shape or a device, so values are made when they are read.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from pycutlass.model.errors import Error


class FrozenWeightError(Error, RuntimeError):
    def __init__(self, attempt: str) -> None:
        super().__init__(
            f"a quantised layer's weight cannot be {attempt}. Do that to the float model, as with "
            "an adapter that is to be merged, and convert it afterwards; or put the layer in skip"
        )


class StandIn(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    _is_param = True  # so that it counts as an instance of Parameter
    _is_hf_initialized = True  # so that transformers does not try to draw its values

    @staticmethod
    def __new__(
        cls: Any, source: Callable[[], Any], shape: Any, dtype: Any, device: Any, is_writable: bool
    ) -> Any:
        """If it is writable, `source` gives the real tensor, which may have another type."""
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self._source, self._is_writable = source, is_writable
        torch._C._set_throw_on_mutable_data_ptr(self)  # or native code would follow a null pointer
        return self

    def __init__(self, *arguments: Any) -> None:
        pass

    def _values(self) -> Any:
        return self._source().to(self.dtype)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, inputs: Any, options: Any = None) -> Any:
        inputs, options, first = list(inputs), dict(options or {}), inputs[0]
        if operator.is_view and isinstance(first, cls):
            return first._viewed(operator, inputs[1:], options)
        for place, argument in enumerate(operator._schema.arguments):
            holder, key = (inputs, place) if place < len(inputs) else (options, argument.name)
            if argument.alias_info and argument.alias_info.is_write:
                targets = tree_leaves(holder[key])
                if any(isinstance(each, cls) and not each._is_writable for each in targets):
                    raise FrozenWeightError("changed")
                holder[key] = tree_map_only(cls, lambda each: each._source(), holder[key])
        inputs, options = tree_map_only(cls, cls._values, (inputs, options))
        return operator(*inputs, **options)

    def _viewed(self, operator: Any, inputs: list[Any], options: dict[str, Any]) -> Any:
        """A view stands in too, or a change to it would be lost without a word."""
        rest = self.dtype, self.device, self._is_writable
        if operator in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            return StandIn(self._source, self.shape, *rest)
        views = operator(self._source().contiguous(), *inputs, **options)
        return tree_map_only(torch.Tensor, lambda it: StandIn(lambda: it, it.shape, *rest), views)

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, values: Any) -> None:
        self.copy_(values)

    @property
    def requires_grad(self) -> bool:
        return False

    @requires_grad.setter
    def requires_grad(self, is_wanted: bool) -> None:
        self.requires_grad_(is_wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        if requires_grad and self._is_writable:
            raise Error(
                "to train this bias, set layer.bias = torch.nn.Parameter(layer.bias.clone())"
            )
        if requires_grad:
            raise FrozenWeightError("trained, though an adapter beside it can")
        return self

    # These do not pass through the dispatcher, or would return the stand-in itself.

    def to(self, *arguments: Any, **options: Any) -> Any:
        return self._values().to(*arguments, **options)

    def contiguous(self, *arguments: Any, **options: Any) -> Any:
        return self._values().contiguous(*arguments, **options)

    def data_ptr(self) -> int:
        return 0

    def numpy(self, **options: Any) -> Any:
        return self._values().numpy(**options)

    def tolist(self) -> Any:
        return self._values().tolist()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._values().__reduce_ex__(protocol)

    def __format__(self, specification: str) -> str:
        return format(self._values(), specification)

    def __repr__(self) -> str:
        return repr(self._values())
