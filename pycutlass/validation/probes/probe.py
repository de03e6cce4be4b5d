"""Instruction probes: one wrapper of ptx/isa/ alone, against an answer worked out on the host."""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycutlass.codegen.source import KernelSource, instantiate
from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import ArgumentValueError
from pycutlass.model.kernel import Constant, TypeName
from pycutlass.runtime.driver import TENSOR_MAP_BYTES, Driver, TensorMapShape

PROBE_THREADS = 128  # as in probes/probe.cuh
UNWRITTEN_BYTE = 0xA5  # what outputs hold before the launch
HOPPER = range(90, 91)


def since(capability: int) -> range:
    return range(capability, 10_000)


class ProbeParameters(ctypes.Structure):
    """Mirrors probes/probe.cuh."""

    _fields_ = (
        ("map", ctypes.c_uint8 * TENSOR_MAP_BYTES),
        ("input", ctypes.c_uint64),
        ("outputs", ctypes.c_uint64),
        ("sms", ctypes.c_uint64),
        ("input_bytes", ctypes.c_int32),
        ("output_bytes", ctypes.c_int32),
        ("origin", ctypes.c_int32 * 4),
        ("_padding", ctypes.c_uint8 * 16),
    )


@dataclass(frozen=True)
class Box:
    """What a TMA probe moves. A load's tensor is the input, and a store's is a block's output."""

    shape: TensorMapShape
    origin: tuple[int, int, int, int]
    is_stored: bool = False


@dataclass(frozen=True, eq=False)
class Probe:
    name: str
    header: str  # under ptx/probes/
    body: str  # the struct template there
    input: NDArray[Any]
    expected: NDArray[Any]  # of every block, bit for bit
    constants: Mapping[str, Constant] = field(default_factory=dict)
    capabilities: range = field(default=since(0))
    shared_bytes: int = 0
    cluster_blocks: int = 1
    box: Box | None = None

    def runs_on(self, device: DeviceInfo) -> bool:
        return device.capability in self.capabilities

    @property
    def source(self) -> KernelSource:
        constants = {**self.constants, "Body": TypeName(f"{self.body}<Config>")}
        return KernelSource(
            entry="probe",
            header=f"probes/{self.header}",
            text=instantiate("probe", "Probe", constants, ProbeParameters),
            threads=PROBE_THREADS,
            shared_bytes=self.shared_bytes,
            cluster_blocks=self.cluster_blocks,
        )


@dataclass(frozen=True)
class Mismatch:
    """One wrong element of a block's output."""

    index: tuple[int, ...]  # into `Probe.expected`
    found_bits: int
    expected_bits: int


@dataclass(frozen=True)
class BlockResult:
    block: int
    sm: int  # -1 if the block never ran
    mismatches: tuple[Mismatch, ...]


def run_probe(driver: Driver, probe: Probe, blocks: int, stream: int = 0) -> list[BlockResult]:
    """Run `blocks` copies of the probe, rounded up to whole clusters, and check each."""
    if blocks < 1:
        raise ArgumentValueError(f"blocks is {blocks}, and must be at least 1")
    if not probe.runs_on(driver.info):
        raise ArgumentValueError(f"{driver.info.name} lacks the instruction of {probe.name}")
    blocks += -blocks % probe.cluster_blocks
    outputs = np.full((blocks, probe.expected.nbytes), UNWRITTEN_BYTE, np.uint8)
    sms = np.full(blocks, -1, np.int32)
    with driver.activated(), ExitStack() as cleanup:

        def on_device(array: NDArray[Any]) -> int:
            address = driver.allocate(array.nbytes, stream)
            cleanup.callback(driver.free, address, stream)
            driver.upload(address, as_bytes(array), stream)
            return address

        launch = driver.prepare(probe.source, blocks)
        parameters = ProbeParameters(
            input=on_device(probe.input),
            outputs=on_device(outputs),
            sms=on_device(sms),
            input_bytes=probe.input.nbytes,
            output_bytes=probe.expected.nbytes,
        )
        if probe.box is not None:
            _describe_box(driver, probe.box, blocks, parameters)
        launch(ctypes.addressof(parameters), stream)
        driver.download(outputs, parameters.outputs, stream)
        driver.download(sms, parameters.sms, stream)
    return [
        BlockResult(block, int(sms[block]), _mismatches(outputs[block], probe.expected))
        for block in range(blocks)
    ]


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The array's bytes in C order, with the last axis counted in bytes."""
    return np.ascontiguousarray(array).view(np.uint8)


def random_bytes(*shape: int) -> NDArray[np.uint8]:
    """The same bytes on every run."""
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def swizzled(lines: NDArray[Any]) -> NDArray[np.uint8]:
    """Lines of 16, 32, 64 or 128 bytes, as the swizzle of that width lays them out."""
    chunks = as_bytes(lines).reshape(len(lines), -1, 16)
    line, chunk = np.indices(chunks.shape[:2])
    chunks_per_line = chunks.shape[1]
    # The pattern moves on every 128 bytes.
    turn = line * chunks_per_line // 8 % chunks_per_line
    return np.asarray(chunks[line, chunk ^ turn]).reshape(len(lines), -1)


def _describe_box(driver: Driver, box: Box, blocks: int, parameters: ProbeParameters) -> None:
    shape, base = box.shape, parameters.input
    if box.is_stored:
        shape, base = shape._replace(extents=(*shape.extents[:3], blocks)), parameters.outputs
    parameters.map[:] = driver.encode_tensor_map(shape, base)
    parameters.origin[:] = box.origin


def _mismatches(output: NDArray[np.uint8], expected: NDArray[Any]) -> tuple[Mismatch, ...]:
    bits = f"u{expected.itemsize}"
    found, wanted = output.view(bits).reshape(expected.shape), as_bytes(expected).view(bits)
    return tuple(
        Mismatch(index, int(found[index]), int(wanted[index]))
        for index in map(tuple, np.argwhere(found != wanted).tolist())
    )
