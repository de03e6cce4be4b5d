"""The host's side of the kernels in ptx/validation/."""

import ctypes
from collections.abc import Mapping
from math import prod

import numpy as np

from pycutlass.codegen.parameters import struct_named
from pycutlass.codegen.source import KernelSource, instantiate, source_of
from pycutlass.model.errors import DeviceError
from pycutlass.model.kernel import Constant, TypeName
from pycutlass.model.types import INT32, parse_type
from pycutlass.model.view import ceil_div
from pycutlass.ops.gemm import prepare
from pycutlass.planning.steps import ProductStep
from pycutlass.planning.wgmma import WgmmaSpec
from pycutlass.runtime.arrays.device_array import Buffer, DeviceArray
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.executable import launcher_for
from pycutlass.runtime.replay import Replay
from pycutlass.runtime.tile_launchers import PersistentLauncher
from pycutlass.validation.burn.paths import BurnPath, BurnShape
from pycutlass.validation.reference.sums import Array

_THREADS = 256
CHECKED_ROWS_PER_BLOCK = _THREADS // 32
_CHUNK_BYTES = 16


class ChecksumParameters(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("result", "weights", "answers", "marks")),
        ("columns", ctypes.c_int32),
        ("stamp", ctypes.c_int32),
    )


class _RepeatParameters(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("memory", "pattern_chunks", "chunks"))


class _CornerParameters(ctypes.Structure):
    _fields_ = (("corners", ctypes.c_uint64), ("raster", struct_named("Raster")))


def _helper_source(
    name: str,
    layout: type[ctypes.Structure],
    constants: Mapping[str, Constant],
    threads: int = _THREADS,
) -> KernelSource:
    template = name.title().replace("_", "")
    text = instantiate(name, template, {**constants, "threads": threads}, layout)
    return KernelSource(name, f"validation/{name}.cuh", text, threads)


_REPEAT = _helper_source("repeat", _RepeatParameters, {})


def checksum_source(path: BurnPath) -> KernelSource:
    return _helper_source("row_checksums", ChecksumParameters, {"T": TypeName(path.result_type)})


def fill_with_copies(driver: Driver, address: int, size: int, pattern: Array) -> None:
    driver.upload(address, pattern, 0)
    chunks = pattern.nbytes // _CHUNK_BYTES
    parameters = _RepeatParameters(address, chunks, size // _CHUNK_BYTES)
    driver.prepare(_REPEAT, ceil_div(chunks, _THREADS))(ctypes.addressof(parameters), 0)
    driver.synchronize(0)


class ProductPlan:
    """One path's product, as gemm would run it. Making this compiles nothing."""

    def __init__(self, driver: Driver, path: BurnPath, shape: BurnShape) -> None:
        self.driver, self.path, self.shape = driver, path, shape
        self.kernel_name = path.kernel_on(driver.info)
        m, n, k, _ = shape
        nowhere, dtype = Buffer(driver, 0), parse_type("a", path.operand_type)
        self.operand_bytes = size = dtype.itemsize
        b_strides = (n * size, size) if path.b_is_row_major else (size, k * size)
        step, *others = prepare(
            DeviceArray(nowhere, dtype, (m, k), (k * size, size)),
            DeviceArray(nowhere, dtype, (k, n), b_strides),
            out=DeviceArray(nowhere, np.dtype(path.result_type), (m, n), (4 * n, 4)),
            kernel=self.kernel_name,
            device=driver,
        ).program.steps
        if others or not isinstance(step, ProductStep):
            raise DeviceError(f"{self.kernel_name} cannot read burn-in's operands in place")
        self.step = step

    @property
    def corners_source(self) -> KernelSource:
        tiling = self.step.spec.tiling
        names = ("tile_m", "tile_n", "cluster_m", "cluster_n")
        constants = dict(zip(names, (tiling.m, tiling.n, *tiling.cluster), strict=True))
        return _helper_source("tile_corners", _CornerParameters, constants, prod(tiling.cluster))

    @property
    def sources(self) -> list[KernelSource]:
        helpers = [self.corners_source, checksum_source(self.path), _REPEAT]
        return [source_of(self.step.kernel), *helpers]


class TracedProduct:
    """A loaded product that can say which SM computed what. The driver must be active."""

    def __init__(self, plan: ProductPlan) -> None:
        self._plan = plan
        step, driver = plan.step, plan.driver
        launcher = (
            PersistentLauncher(step, driver, on_every_sm=True)
            if isinstance(step.spec, WgmmaSpec)
            else launcher_for(step, driver)
        )
        packed = launcher.pack()
        record = (type(packed.block).record.offset, "sms", 0)
        self.packed = packed._replace(addresses=[*packed.addresses, record])
        self.blocks, self.tile = packed.blocks, (step.spec.tiling.m, step.spec.tiling.n)
        places = {slot: (word, 0) for word, slot in enumerate(("a", "b", "out", "sms"))}
        self._replay = Replay([(self.packed, places)])

    def queue(self, addresses: Mapping[str, int], sms_address: int = 0) -> None:
        """Each block writes its SM's index into the int32 array at `sms_address`, if given."""
        self._replay.queue((addresses["a"], addresses["b"], addresses["out"], sms_address), 0)

    def blocks_of_tiles(self) -> Array:
        """The block that computes each tile, by the tile's row and column."""
        driver, source = self._plan.driver, self._plan.corners_source
        raster = self.packed.block.raster
        on_device = DeviceArray.empty(driver, (raster.work_items * source.threads, 2), INT32)
        parameters = _CornerParameters(on_device.address, raster)
        driver.prepare(source, raster.work_items)(ctypes.addressof(parameters), 0)
        tiles = on_device.to_numpy() // self.tile
        blocks = np.full(np.floor_divide(self._plan.shape[:2], self.tile), -1)
        # The grid's clusters take the work items in turn.
        blocks[tiles[:, 0], tiles[:, 1]] = np.arange(len(tiles)) % self.blocks
        return blocks
