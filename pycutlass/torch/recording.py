"""Stand-ins for the operators, which note what they would launch and launch nothing."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import torch

from pycutlass.model.types import parse_type
from pycutlass.model.view import round_up
from pycutlass.ops import conv, grouped, quantize
from pycutlass.ops.gemm import request as gemm_request
from pycutlass.ops.lowering import LoweredPass
from pycutlass.ops.operands import describe, device_for, driver_for, operand_of
from pycutlass.ops.request import Request, described_call
from pycutlass.ops.short_path import can_take_a_short_path, layout_of
from pycutlass.planning.fold_norm import fold_program
from pycutlass.runtime.arrays.kind import Description
from pycutlass.runtime.driver import Driver
from pycutlass.torch import fakes
from pycutlass.torch.products import gated_request
from pycutlass.torch.script import Script, Work


class Recording:
    """Its results are allocated, and hold no values."""

    driver: Driver

    def __init__(self) -> None:
        self.works: list[Work] = []
        self._allocated: list[Any] = []
        self._is_on_torch_alone = True

    def empty(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        self._allocated.append(like.new_empty(shape, dtype=dtype))
        return self._allocated[-1]

    def quantize(self, x: Any, dtype: Any = torch.int8, block: Any = None) -> tuple[Any, Any]:
        description, word = quantize.described(x)
        self.driver = driver_for([("x", description)], device_for(None, word))
        lowering = quantize.lowered(description, parse_type("dtype", dtype), block, self.driver)
        codes, scales = fakes.quantize(x, dtype, block)
        self._allocated += [codes, scales]
        words = dict(zip(quantize.SLOTS, (word, codes.data_ptr(), scales.data_ptr()), strict=True))
        self.works.append(Work(lowering, None, prod(x.shape[:-1]), words))
        return codes, scales

    def fold_norm(self, **vectors: Any) -> tuple[Any, Any]:
        """It has no operator. Call it after `quantize`, which finds the device."""
        descriptions, words = describe(vectors)
        self._is_on_torch_alone &= all(isinstance(word, int | float) for word in words)
        lowering = _lowered_fold(tuple(vectors), descriptions, self.driver)
        channels = len(vectors["scale"])
        size = (round_up(channels, 4),)
        scale, bias = (self.empty(vectors["scale"], size, torch.float32) for _ in range(2))
        results = {"folded_scale": scale.data_ptr(), "folded_bias": bias.data_ptr()}
        self.works.append(Work(lowering, None, 0, dict(zip(vectors, words, strict=True)) | results))
        return scale[:channels], bias[:channels]

    def gemm(self, a: Any, b: Any, **arguments: Any) -> Any:
        return self._product(gemm_request(a, b, **arguments))

    def gated_gemm(self, *matrices: Any, **arguments: Any) -> Any:
        return self._product(gated_request(*matrices, **arguments))

    def grouped_gemm(self, *matrices: Any, **arguments: Any) -> Any:
        return self._product(grouped.request(*matrices, **arguments))

    def _gated_grouped_gemm(self, a: Any, b: Any, w_up: Any, ends: Any, **arguments: Any) -> Any:
        return self.grouped_gemm(a, b, ends, w_up=w_up, **arguments)

    def conv2d(
        self, x: Any, w: Any, channels_last: bool, padding: Sequence[int], **arguments: Any
    ) -> Any:
        """Unlike the operator, it can write either memory format."""
        arguments["padding"] = fakes.padded_sides(padding)
        if channels_last:
            return self._product(conv.request(x, w, **arguments)).permute(0, 3, 1, 2)
        images, *pixels, channels = conv.prepare(x, w, **arguments).result_shape
        out = self.empty(x, (images, channels, *pixels), arguments["out_dtype"])
        return self._product(conv.request(x, w, out=out, **arguments))

    def _product(self, request: Request) -> Any:
        (call, given), values = described_call(*request), request.values
        self._is_on_torch_alone &= call.is_on_torch_alone
        self.driver, result = call.driver, values.get("out")
        if result is None:
            dtype = getattr(torch, call.result_type.name)
            result = self.empty(values[call.lowering.lead], call.result_shape, dtype)
        words = dict(zip(values, given, strict=True), out=result.data_ptr())
        self.works.append(Work(call.lowering, call.choice, call.rows, words))
        return result

    def script(self, tensors: Sequence[Any], result: Any) -> Script | None:
        """All of it as one, with what lies between `tensors` and `result` in scratch memory.

        Operands are known by their addresses, so there is none if two share one, or if PyTorch made
        a copy of its own along the way.
        """
        temporaries = [each for each in self._allocated if each.data_ptr() != result.data_ptr()]
        arrays = [*tensors, result, *temporaries]
        words = [word for work in self.works for word in work.words.values()]
        if not (self._is_on_torch_alone and can_take_a_short_path(arrays)):
            return None
        numbers = [word for word in words if type(word) is float]
        known = [*numbers, *(array.data_ptr() for array in arrays)]
        if len(set(known[len(numbers) :])) < len(arrays) or not set(words) <= set(known):
            return None
        works = [
            work._replace(words={slot: known.index(word) for slot, word in work.words.items()})
            for work in self.works
        ]
        sizes = [array.nbytes for array in temporaries]
        return Script(self.driver, works, tuple(numbers), layout_of(result), sizes)


@lru_cache(maxsize=256)
def _lowered_fold(
    names: tuple[str, ...], descriptions: tuple[Description, ...], driver: Driver
) -> LoweredPass:
    described: dict[str, Any] = dict(zip(names, descriptions, strict=True))
    driver_for([item for item in described.items() if type(item[1]) is tuple], driver)
    vectors = {name: operand_of(name, description) for name, description in described.items()}
    return LoweredPass(fold_program(vectors, described["scale"][2][0]), driver)
