"""Other libraries' kernels for 4-bit weights, each of which has a layout of its own."""

import json
from functools import partial
from importlib import metadata
from typing import Any

import torch

from pycutlass.bench.case import Case
from pycutlass.bench.operands import OperandSet, OwnWeights
from pycutlass.bench.peers.own_results import with_own_results
from pycutlass.bench.peers.vllm_peer import load_vllm_kernels
from pycutlass.bench.race import Candidate, Refusal

_GROUP = 128
_UINT4B8 = (8 << 17) + (4 << 8) + (1 << 50)  # how vLLM numbers four bits that have 8 added
_MOST_ROWS_FOR_TINYGEMM = 512  # it is for decoding, and takes milliseconds beyond that


def _unsigned_rows(arrays: dict[str, Any]) -> Any:
    return (arrays["b"].T + 8).to(torch.uint8)


def _words(codes: Any) -> Any:
    """Each eight of the last dimension in an int32, the first lowest."""
    low, high = codes.unflatten(-1, (-1, 2)).unbind(-1)
    return (low + 16 * high).contiguous().view(torch.int32)


def _require_w4a16(case: Case) -> None:
    if not case.is_w4a16 or case.k % _GROUP or case.n % 64:
        raise Refusal("it is raced only on bfloat16 times int4, in whole groups of 128")


def tinygemm_candidates(case: Case) -> list[Candidate]:
    _require_w4a16(case)
    if case.m > _MOST_ROWS_FOR_TINYGEMM:
        raise Refusal(f"its 4-bit product is raced up to {_MOST_ROWS_FOR_TINYGEMM} rows")

    def convert(arrays: dict[str, Any]) -> tuple[Any, int, Any]:
        high, low = _unsigned_rows(arrays).unflatten(-1, (-1, 2)).unbind(-1)
        weight = torch._convert_weight_to_int4pack((low + 16 * high).contiguous(), 8)
        return weight, _GROUP, torch.nn.functional.pad(arrays["scale_b"][..., None], (0, 1))

    def multiply(a: Any, b: tuple[Any, ...], **_: Any) -> Any:
        return torch._weight_int4pack_mm(a, *b)

    return [with_own_results("torch._weight_int4pack_mm", multiply, OwnWeights(convert))]


class MarlinPeer:
    def __init__(self) -> None:
        self.version, self._kernels = load_vllm_kernels()
        self._locks = torch.zeros(1024, dtype=torch.int32, device="cuda")

    def candidates(self, case: Case, example: OperandSet) -> list[Candidate]:
        _require_w4a16(case)
        weights, sizes = OwnWeights(self._convert), (case.m, case.n, case.k)

        def call(operands: OperandSet) -> None:
            (codes, scales), a, out = weights(operands), operands["a"].array, operands["out"].array
            tensors = (a, out, codes, None, scales, None, None, self._locks)
            # No atomic additions, and slices of K are added in float32.
            self._kernels.marlin_gemm(*tensors, _UINT4B8, *sizes, False, True, False)

        return [Candidate("marlin_gemm", call, weights=weights)]

    @staticmethod
    def _convert(arrays: dict[str, Any]) -> tuple[Any, Any]:
        """In a tile of 16 by 64, each lane has four words, of its mma fragments for 16 columns."""
        codes, place = _unsigned_rows(arrays).T, torch.arange(1024, device="cuda")
        lane, word, nibble = place // 32, place // 8 % 4, place % 8
        rows = lane % 4 * 2 + nibble // 4 + nibble % 2 * 8
        columns = word * 16 + lane // 4 + nibble // 2 % 2 * 8
        tiles = codes.unfold(0, 16, 16).unfold(1, 64, 64)
        scales = arrays["scale_b"].unflatten(1, (-1, 8, 8)).mT.flatten(1)
        return _words(tiles[:, :, rows, columns].flatten(1)), scales.contiguous()


class MachetePeer:
    def __init__(self) -> None:
        self.version, self._kernels = load_vllm_kernels()

    def candidates(self, case: Case, example: OperandSet) -> list[Candidate]:
        """Its own choice, and each schedule whose tile is near the product's height."""
        _require_w4a16(case)
        kernels, types = self._kernels, (torch.bfloat16, _UINT4B8, torch.bfloat16)
        weights = OwnWeights(
            lambda arrays: kernels.machete_prepack_B(_words(_unsigned_rows(arrays)).T, *types)
        )

        def multiply(schedule: str | None, a: Any, b: Any, scale_b: Any) -> Any:
            unused = (None, None)  # scales for each row and each column
            return kernels.machete_mm(
                a, b, _UINT4B8, None, scale_b, None, _GROUP, *unused, schedule
            )

        heights = range(min(case.m, 256) // 2, max(2 * case.m, 17))
        listed = kernels.machete_supported_schedules(*types, *[None] * 4)
        near = [name for name in listed if int(name.split("_")[0].split("x")[1]) in heights]
        return [
            with_own_results(schedule or "its own choice", partial(multiply, schedule), weights)
            for schedule in (None, *near)
        ]


class HummingPeer:
    def __init__(self) -> None:
        from humming import forward, layer, tune

        self.version = metadata.version("humming-kernels")
        self._layer, self._multiply = layer.HummingLayer, forward.humming_forward
        self._choose = tune.get_heuristics_config

    def candidates(self, case: Case, example: OperandSet) -> list[Candidate]:
        """Its own choice, and for few rows also with the early start that it leaves off."""
        _require_w4a16(case)

        def convert(arrays: dict[str, Any]) -> Any:
            form = {"dtype": "int4", "group_size": _GROUP}
            layer = self._layer(
                case.n, case.k, form, None, has_bias=False, torch_dtype=torch.bfloat16
            )
            scales = arrays["scale_b"].T.contiguous()
            layer.cuda().load_from_tensors(
                {"weight": _words(_unsigned_rows(arrays)), "weight_scale": scales}
            )
            layer.transform()
            return layer

        weights, kind = (
            OwnWeights(convert),
            {"gemm_type": "dense", "use_m_major_input_scale": False},
        )
        chosen = self._choose(weights(example).humming_config, shape_m=case.m, **kind)

        def call(tuning: str, operands: OperandSet) -> None:
            layer = weights(operands)
            self._multiply(
                layer.humming_config,
                operands["a"].array,
                weight=layer.weight.data,
                weight_scale=layer.weight_scale.data,
                outputs=operands["out"].array,
                locks=layer.locks,
                compute_config=json.dumps(kind),
                tuning_config=tuning,
            )

        tunings = {"its own choice": chosen}
        if case.m <= 128:
            tunings["with dependent launch"] = chosen | {"use_pdl": True}
        return [
            Candidate(
                name, partial(call, json.dumps(tuning)), weights=weights, rounds_partial_sums=True
            )
            for name, tuning in tunings.items()
        ]
