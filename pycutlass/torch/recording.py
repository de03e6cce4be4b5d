"""Stand-ins for the operators, which note what they would launch and launch nothing."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from pycutlass.model.formulate.arguments import Options
from pycutlass.model.formulate.gated import formulate_gated
from pycutlass.model.formulate.gemm import formulate
from pycutlass.model.types import INT8
from pycutlass.model.view import round_up
from pycutlass.ops import conv, quantize
from pycutlass.ops.lowering import LoweredPass
from pycutlass.ops.operands import describe, device_for, driver_for, operand_of
from pycutlass.ops.paths import ShortPath
from pycutlass.ops.request import Request, described_call, request_for
from pycutlass.ops.short_path import can_take_a_short_path, short_path
from pycutlass.planning.fold_norm import fold_program
from pycutlass.planning.steps import Program
from pycutlass.runtime.arrays.kind import Description
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.executable import SCRATCH_ALIGNMENT
from pycutlass.runtime.replay import Placed, Replay
from pycutlass.torch.fakes import padded_sides


class Work(NamedTuple):
    lowering: Any  # a Lowering, or a LoweredPass with no choice
    choice: Any
    rows: int
    words: dict[str, Any]  # by slot

    def programs_at_any_rows(self) -> Iterator[Program]:
        return map(self.lowering.program, self.lowering.choices_beside(self.choice))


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

    def quantize(self, x: Any) -> tuple[Any, Any]:
        description, word = quantize.described(x)
        self.driver = driver_for([("x", description)], device_for(None, word))
        lowering, shape = quantize.lowered(description, INT8, self.driver), x.shape
        codes = self.empty(x, shape, torch.int8)
        scales = self.empty(x, (*shape[:-1], 1), torch.float32)
        words = {"x": word, "codes": codes.data_ptr(), "scales": scales.data_ptr()}
        self.works.append(Work(lowering, None, scales.numel(), words))
        return codes, scales

    def fold_norm(self, **vectors: Any) -> tuple[Any, Any]:
        """It has no operator. Call it after `quantize`, which finds the device."""
        descriptions, words = describe(vectors)
        lowering = _lowered_fold(tuple(vectors), descriptions, self.driver)
        channels = len(vectors["scale"])
        size = (round_up(channels, 4),)
        scale, bias = (self.empty(vectors["scale"], size, torch.float32) for _ in range(2))
        results = {"folded_scale": scale.data_ptr(), "folded_bias": bias.data_ptr()}
        self.works.append(Work(lowering, None, 0, dict(zip(vectors, words, strict=True)) | results))
        return scale[:channels], bias[:channels]

    def gemm(self, a: Any, b: Any, **arguments: Any) -> Any:
        return self._product(request_for(formulate, {"a": a, "b": b}, arguments))

    def gated_gemm(self, x: Any, w_gate: Any, w_up: Any, **arguments: Any) -> Any:
        required = {"x": x, "w_gate": w_gate, "w_up": w_up}
        return self._product(request_for(formulate_gated, required, arguments))

    def conv2d(
        self, x: Any, w: Any, channels_last: bool, padding: Sequence[int], **arguments: Any
    ) -> Any:
        """Unlike the operator, it can write either memory format."""
        arguments["padding"] = padded_sides(padding)
        if channels_last:
            return self._product(conv.request(x, w, **arguments)).permute(0, 3, 1, 2)
        images, *pixels, channels = conv.prepare(x, w, **arguments).result_shape
        out = self.empty(x, (images, channels, *pixels), arguments["out_dtype"])
        return self._product(conv.request(x, w, out=out, **arguments))

    def _product(self, request: Request) -> Any:
        (call, given), values = described_call(*request), request.values
        self._is_on_torch_alone &= call.is_on_torch_alone
        result = values.get("out")
        if result is None:
            dtype = Options._make(request.options).out_dtype
            result = self.empty(values[call.lowering.lead], call.result_shape, dtype)
        words = dict(zip(values, given, strict=True), out=result.data_ptr())
        self.works.append(Work(call.lowering, call.choice, call.rows, words))
        return result

    def short_path(self, tensors: Sequence[Any], result: Any) -> ShortPath | None:
        """All of it as one replay, with what lies between `tensors` and `result` in scratch.

        Operands are known by their addresses, so there is none if two share one, or if PyTorch made
        a copy of its own along the way.
        """
        if not (self._is_on_torch_alone and can_take_a_short_path(tensors)):
            return None
        numbers = [
            word for work in self.works for word in work.words.values() if type(word) is float
        ]
        addresses = (tensor.data_ptr() for tensor in (*tensors, result))
        known = {address: (word, 0) for word, address in enumerate(addresses, len(numbers))}
        if len(known) <= len(tensors):
            return None
        scratch, size = len(numbers) + len(known), 0
        for tensor in self._allocated:
            if tensor.data_ptr() not in known:
                known[tensor.data_ptr()] = scratch, size
                size += round_up(tensor.nbytes, SCRATCH_ALIGNMENT)
        launches: list[Placed] = []
        with self.driver.activated():
            self._compile_side_by_side()
            for lowering, choice, rows, words in self.works:
                places: dict[str, Any] = {
                    slot: (numbers.index(word), 0) if type(word) is float else known.get(word)
                    for slot, word in words.items()
                }
                if None in places.values():
                    return None
                own, own_size = lowering.executable(choice).launches(rows, places, (scratch, size))
                launches, size = launches + own, size + own_size
        return short_path(Replay(launches, size), tensors, result, tuple(numbers))

    def _compile_side_by_side(self) -> None:
        new = [work for work in self.works if not work.lowering.has_loaded(work.choice)]
        if len(new) > 1:
            precompile((work.lowering.program(work.choice) for work in new), self.driver)


@lru_cache(maxsize=256)
def _lowered_fold(
    names: tuple[str, ...], descriptions: tuple[Description, ...], driver: Driver
) -> LoweredPass:
    described: dict[str, Any] = dict(zip(names, descriptions, strict=True))
    driver_for([item for item in described.items() if type(item[1]) is tuple], driver)
    vectors = {name: operand_of(name, description) for name, description in described.items()}
    return LoweredPass(fold_program(vectors, described["scale"][2][0]), driver)
