"""Triton on w8a8 layers: a few good tilings, of which the race finds the fastest."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from pycutlass.bench.case import Case
from pycutlass.bench.operands import OperandSet, arrays_of
from pycutlass.bench.peers import triton_kernels
from pycutlass.bench.race import Candidate, Refusal
from pycutlass.model.device import DeviceInfo
from pycutlass.model.view import ceil_div

_PASS_TILE = (8, 256)
_ANY_HEIGHT = 2**31


class Config(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int
    heights: range  # the values of M for which it is worth trying
    persistent: bool = False
    halved: bool = False

    @property
    def name(self) -> str:
        schedule = " persistent" if self.persistent else ""
        return f"{self.m}x{self.n}x{self.k} {self.stages} stages{schedule}"


CONFIGS = (
    Config(128, 256, 128, 8, 4, range(65, _ANY_HEIGHT), persistent=True, halved=True),
    Config(128, 256, 128, 8, 3, range(129, _ANY_HEIGHT), persistent=True),
    Config(256, 128, 128, 8, 4, range(129, _ANY_HEIGHT), persistent=True, halved=True),
    Config(128, 128, 128, 8, 5, range(65, _ANY_HEIGHT), persistent=True),
    Config(128, 128, 256, 8, 3, range(65, _ANY_HEIGHT), persistent=True),
    # Two blocks of this one fit an SM, and cover the wait that Triton puts after each int8 dot.
    Config(128, 128, 128, 4, 3, range(65, _ANY_HEIGHT), halved=True),
    Config(128, 64, 256, 4, 4, range(65, 513)),
    Config(64, 128, 128, 4, 4, range(1, 1025)),
    Config(64, 64, 256, 4, 6, range(1, 257)),
    Config(64, 32, 256, 4, 8, range(1, 65)),
    Config(16, 64, 256, 4, 5, range(1, 17)),
    Config(16, 32, 512, 4, 4, range(1, 33)),
)


class TritonPeer:
    """Its kernels for these cases compile side by side now. Without `fused`, only the pass does."""

    def __init__(self, device: DeviceInfo, cases: Sequence[Case], fused: bool) -> None:
        self.version, self._device = str(triton.__version__), device
        layers = [case for case in cases if case.is_w8a8]
        # A kernel that fails here fails again when it is called, which records the reason.
        with ThreadPoolExecutor() as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            for types in {(case.d.dtype, case.bias) for case in layers}:
                alike = [case for case in layers if (case.d.dtype, case.bias) == types]
                self._compile(alike, fused)

    def _compile(self, cases: list[Case], fused: bool) -> None:
        arrays = {
            name: torch.empty(
                (16,) * len(layout.shape),
                dtype=getattr(torch, layout.dtype.name),
                device=self._device.label,
            )
            for name, layout in cases[0].layouts().items()
        }
        arrays["b"] = arrays["b"].T
        _launch_pass(torch.empty_like(arrays["out"], dtype=torch.int32), arrays, warmup=True)
        for config in CONFIGS:
            if fused and any(case.m in config.heights for case in cases):
                self._launch_layer(config, arrays, warmup=True)

    def candidates(self, case: Case, example: OperandSet) -> list[Candidate]:
        if not case.is_w8a8:
            raise Refusal("its kernel does only w8a8 layers")
        if case.k % 16 or case.n % 8:
            raise Refusal("TMA needs rows that are multiples of 16 bytes")

        def call(config: Config, operands: OperandSet) -> None:
            self._launch_layer(config, arrays_of(operands))

        suited = [config for config in CONFIGS if case.m in config.heights]
        return [Candidate(config.name, partial(call, config)) for config in suited]

    def _launch_layer(self, config: Config, arrays: dict[str, Any], warmup: bool = False) -> None:
        a, weight, out = arrays["a"], arrays["b"].T, arrays["out"]
        (m, n), k = out.shape, a.shape[1]
        tiles = ceil_div(m, config.m) * ceil_div(n, config.n)
        stored_n = config.n // 2 if config.halved else config.n
        triton_kernels.fused_layer.run(
            TensorDescriptor(a, [m, k], [k, 1], [config.m, config.k]),
            TensorDescriptor(weight, [n, k], [k, 1], [config.n, config.k]),
            TensorDescriptor(out, [m, n], [n, 1], [config.m, stored_n]),
            *(arrays["scale_a"], arrays["scale_b"], arrays["bias"], m, n, k),
            *(config.m, config.n, config.k, config.persistent, config.halved),
            grid=(min(tiles, self._device.sm_count) if config.persistent else tiles,),
            warmup=warmup,
            num_warps=config.warps,
            num_stages=config.stages,
        )

    def new_sums(self, case: Case) -> Any:
        return torch.empty((case.m, case.n), dtype=torch.int32, device=self._device.label)

    def dequantize(self, sums: Any, operands: OperandSet) -> None:
        _launch_pass(sums, arrays_of(operands))


def _launch_pass(sums: Any, arrays: dict[str, Any], warmup: bool = False) -> None:
    m, n = sums.shape
    triton_kernels.dequantize.run(
        *(sums, arrays["out"], arrays["scale_a"], arrays["scale_b"], arrays["bias"], m, n),
        *_PASS_TILE,
        grid=(ceil_div(m, _PASS_TILE[0]) * ceil_div(n, _PASS_TILE[1]),),
        warmup=warmup,
    )
