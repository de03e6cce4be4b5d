"""GPTQ's and AWQ's files: unsigned codes in int32 words, with a scale and zero point a group."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from pycutlass.model.view import ceil_div
from pycutlass.torch.checkpoints import codes
from pycutlass.torch.checkpoints.codes import Shape, Tensors, checked, unpacked, unsupported
from pycutlass.torch.schemes import Scheme

_AWQ_PLACES = (0, 4, 1, 5, 2, 6, 3, 7)  # of each of eight outputs in its word


class Gptq:
    keys = ("qweight", "qzeros", "scales", "g_idx")

    def __init__(self, config: Mapping[str, Any]) -> None:
        layout = config.get("checkpoint_format") or config.get("format") or "gptq"
        if layout not in ("gptq", "gptq_v2") or config.get("is_marlin_format"):
            raise unsupported(f"GPTQ's {'marlin' if layout == 'gptq' else layout} format")
        if config.get("rotation"):
            raise unsupported(f"the rotation {config['rotation']!r}")
        self._check(config, (4, 8))
        self._has_lowered_zeros = layout == "gptq"

    def _check(self, config: Mapping[str, Any], widths: Collection[int]) -> None:
        if (bits := config.get("bits", config.get("w_bit", 4))) not in widths:
            raise unsupported(f"{bits}-bit {type(self).__name__.upper()} weights")
        self._group: int = max(config.get("group_size", config.get("q_group_size", 128)), 0)

    def is_quantized(self, keys: Collection[str]) -> bool:
        return "qweight" in keys

    def _bits(self, tensors: Tensors, shape: Shape) -> int:
        """Found from the tensors, as the group is, since layers may differ."""
        bits: int = 32 * len(checked(tensors, "qweight", dtype=torch.int32)) // shape[1]
        if bits not in (4, 8):
            raise unsupported(f"{bits}-bit weights")
        return bits

    def _group_of(self, tensors: Tensors, shape: Shape) -> int:
        if len(checked(tensors, "scales")) == 1:
            return 0
        if "g_idx" not in tensors:
            return self._group
        return int((checked(tensors, "g_idx", shape[1:]) == 0).sum())

    def _codes(self, tensors: Tensors, shape: Shape, bits: int) -> Any:
        words = checked(tensors, "qweight", (ceil_div(shape[1] * bits, 32), shape[0]))
        return unpacked(words.T, bits)[:, : shape[1]]

    def _zero_points(self, words: Any, bits: int) -> Any:
        if self._has_lowered_zeros:  # by one, with any borrow taken from the next in the word
            words = words + (0x11111111 if bits == 4 else 0x01010101)
        return unpacked(words, bits)

    def _parts(self, tensors: Tensors, shape: Shape) -> tuple[int, int, Any, Any]:
        """The width, the group, and each group's scales and zero points."""
        (outputs, inputs), bits = shape, self._bits(tensors, shape)
        group = self._group_of(tensors, shape)
        count = ceil_div(inputs, group or inputs)
        words = checked(tensors, "qzeros", (count, ceil_div(outputs * bits, 32)), torch.int32)
        scales = checked(tensors, "scales", (count, outputs))
        return bits, group, scales, self._zero_points(words, bits)[:, :outputs]

    def scheme_for(self, names: Sequence[str], tensors: Tensors, shape: Shape) -> Scheme:
        bits, group, scales, zero_points = self._parts(tensors, shape)
        scheme = Scheme(
            f"w{bits}a16",
            has_zero_points=bool((zero_points != 2 ** (bits - 1)).any()),
            is_reordered="g_idx" in tensors and codes.is_out_of_order(tensors["g_idx"], group),
        )
        return codes.with_groups(scheme, group, scales)

    def to_stored(self, tensors: Tensors, scheme: Scheme, shape: Shape) -> dict[str, Any]:
        bits, group, scales, zero_points = self._parts(tensors, shape)
        own = codes.in_our_range(self._codes(tensors, shape, bits), scheme)
        stored = codes.with_codes(own, scheme, tensors.get("g_idx"))
        stored["weight_scale"] = codes.by_group(scales, scheme, shape[1], group)
        if scheme.has_zero_points:
            zero_points = codes.in_our_range(zero_points, scheme)
            stored["weight_zero_point"] = codes.by_group(zero_points, scheme, shape[1], group)
        return stored


class Awq(Gptq):
    """Its words run along the outputs, and their codes are interleaved."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        layout = config.get("version") or config.get("format") or "gemm"
        if layout.lower() != "gemm" or config.get("backend") == "llm-awq":
            raise unsupported(f"AWQ's {'llm-awq' if layout.lower() == 'gemm' else layout} format")
        self._check(config, (4,))

    def _bits(self, tensors: Tensors, shape: Shape) -> int:
        return 4

    def _codes(self, tensors: Tensors, shape: Shape, bits: int) -> Any:
        words = checked(tensors, "qweight", (shape[1], ceil_div(shape[0], 8)), torch.int32)
        return self._zero_points(words, bits)[:, : shape[0]].T

    def _zero_points(self, words: Any, bits: int) -> Any:
        return unpacked(words, bits).unflatten(1, (-1, 8))[..., _AWQ_PLACES].flatten(1)
