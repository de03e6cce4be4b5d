"""Random operands on the device: windows into one seeded pool for each type."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycutlass.bench.case import Layout
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.rig import Rig, Storage
from pycutlass.bench.workload import Workload
from pycutlass.model.errors import DeviceMemoryError
from pycutlass.model.types import COMPLEXES, NIBBLES, UINT8, DType, is_integer
from pycutlass.model.view import ceil_div, round_up
from pycutlass.ops.packed_parts import code_range

# Three times L2 is too little: a kernel that streams with evict-first leaves older sets cached.
ROTATED_L2S = 12
MOST_SETS = 512
_DWARFING = 16
_ALIGNMENT = 512  # as PyTorch's allocator gives
# A pool repeats one block, which is all that the host keeps. A prime length keeps rows distinct.
_BLOCK_ELEMENTS = 2_097_143
_SCALE = 2.0**-7  # brings sums of int8 products into the range of every result type


class _PoolKey(NamedTuple):
    role: str  # "values", "scales", "ends" or "results"
    dtype: DType


class Operand(NamedTuple):
    array: Any  # of the rig's kind
    address: int
    layout: Layout
    block: NDArray[Any]  # the values that its pool repeats
    start: int  # in elements, from the start of the pool

    def values(self, indices: Sequence[NDArray[np.intp]]) -> NDArray[Any]:
        """`array[np.ix_(*indices)]`, with no download."""
        steps = (stride // self.layout.dtype.itemsize for stride in self.layout.strides)
        offsets = sum(index * step for index, step in zip(np.ix_(*indices), steps, strict=True))
        values: NDArray[Any] = self.block[(self.start + offsets) % len(self.block)]
        return values


OperandSet = dict[str, Operand]  # by the operation's names for them


def arrays_of(operands: OperandSet) -> dict[str, Any]:
    return {name: operand.array for name, operand in operands.items()}


class OwnWeights:
    """Each set's weight in a contender's own form. It must be made before a graph is captured."""

    def __init__(self, convert: Callable[[dict[str, Any]], Any]) -> None:
        self._convert = convert
        self._made: dict[int, Any] = {}

    def __call__(self, operands: OperandSet) -> Any:
        if (address := operands["b"].address) not in self._made:
            self._made[address] = self._convert(arrays_of(operands))
        return self._made[address]


def _pool_key(name: str, layout: Layout) -> _PoolKey:
    if name == "out":
        return _PoolKey("results", UINT8)
    if name == "ends":
        return _PoolKey("ends", layout.dtype)
    return _PoolKey("scales" if name.startswith("scale") else "values", layout.dtype)


def _random_block(key: _PoolKey, length: int, seed: int) -> NDArray[Any]:
    random = np.random.default_rng([seed, *f"{key.role} {key.dtype.name}".encode()])
    if key.role == "scales":
        return (_SCALE * random.uniform(0.5, 1.5, length)).astype(key.dtype)
    if key.dtype in COMPLEXES:
        return random.standard_normal(2 * length).view(complex).astype(key.dtype)
    if not is_integer(key.dtype):
        return random.standard_normal(length).astype(key.dtype)
    if key.dtype in NIBBLES:
        codes = code_range(key.dtype)
        return random.integers(codes.start, codes.stop, length, np.int8 if codes[0] else np.uint8)
    # An int32 is only ever added to a sum. A full-range one would saturate it and hide errors.
    limits = np.iinfo(key.dtype if key.dtype.itemsize == 1 else np.int16)
    return random.integers(limits.min, limits.max, length, key.dtype, endpoint=True)


def input_bytes(case: Workload) -> int:
    return sum(layout.packed_bytes for name, layout in case.layouts().items() if name != "out")


def _copies(case: Workload, l2_bytes: int, most: int) -> dict[str, int]:
    """How many of each operand are rotated, so that no call finds its data in L2."""
    layouts = case.layouts()
    # A result that dwarfs the inputs clears L2 itself, and more sets would only lengthen a replay.
    clearing = max(input_bytes(case), layouts["out"].nbytes // _DWARFING)
    sets = min(ceil_div(ROTATED_L2S * l2_bytes, clearing), most)
    results = min(ceil_div(ROTATED_L2S * l2_bytes, layouts["out"].nbytes), sets)
    return dict.fromkeys(layouts, sets) | {"out": results}


class Pools:
    """Enough memory and data for any one of the cases at a time."""

    def __init__(
        self, rig: Rig, cases: Iterable[Workload], seed: int, most_sets: int = MOST_SETS
    ) -> None:
        self._rig, self._most_sets = rig, most_sets
        largest: Counter[_PoolKey] = Counter()
        for case in cases:
            needs: Counter[_PoolKey] = Counter()
            copies = _copies(case, rig.driver.info.l2_bytes, most_sets)
            for name, layout in case.layouts().items():
                needs[_pool_key(name, layout)] += copies[name] * round_up(layout.nbytes, _ALIGNMENT)
            largest |= needs
        self._pools = {key: self._filled(key, size, seed) for key, size in largest.items()}

    def _filled(self, key: _PoolKey, size: int, seed: int) -> tuple[Storage, NDArray[Any]]:
        if size > sys.maxsize:
            raise DeviceMemoryError(f"no GPU holds {size:,} bytes of operands; use smaller shapes")
        storage = self._rig.allocate(size)
        if key.role in ("results", "ends"):
            return storage, np.empty(0)
        block = _random_block(key, min(size // key.dtype.itemsize, _BLOCK_ELEMENTS), seed)
        for offset in range(0, size, block.nbytes):
            piece = block.view(np.uint8)[: size - offset]
            self._rig.driver.upload(storage.address + offset, piece, self._rig.timer.stream)
        return storage, block

    def sets(self, case: Workload) -> list[OperandSet]:
        """No two of them share an input."""
        copies = _copies(case, self._rig.driver.info.l2_bytes, self._most_sets)
        used: Counter[_PoolKey] = Counter()

        def next_operand(name: str, layout: Layout) -> Operand:
            key = _pool_key(name, layout)
            (storage, block), offset = self._pools[key], used[key]
            used[key] += round_up(layout.nbytes, _ALIGNMENT)
            array = self._rig.window(storage, offset, layout.in_bytes())
            address, start = storage.address + offset, offset // layout.dtype.itemsize
            if isinstance(case, GroupedCase) and name == "ends":
                block, start = case.ends, 0
                self._rig.driver.upload(address, block, self._rig.timer.stream)
            return Operand(array, address, layout, block, start)

        rotations = {
            name: [next_operand(name, layout) for _ in range(copies[name])]
            for name, layout in case.layouts().items()
        }
        return [
            {name: rotation[index % len(rotation)] for name, rotation in rotations.items()}
            for index in range(max(copies.values()))
        ]
