"""The rules of the kernels for thin and tiny products: see ptx/kernels/direct_gemm.cuh."""

from functools import cached_property
from typing import NamedTuple

from pycutlass.model.kernel import Constant, Kernel, TypeName
from pycutlass.model.types import accumulator_type
from pycutlass.model.view import ceil_div, power_of_two_within
from pycutlass.planning.signature import Layout
from pycutlass.planning.spec import Spec
from pycutlass.planning.tiling import DirectTiling

_LEAST_THREADS = 256
_LONE_THREADS = 128  # in a block whose tiles have one thread each
_LOADED_REGISTERS = 40  # that a thread's loads in flight may fill
_OTHER_REGISTERS, _BARE_LONE_REGISTERS = 40, 24
_FEWEST_REGISTERS = 64
_MOST_MULTIPLIES = 256  # in one pass of the loop, unless a run is longer
_LONE_DEPTH = 4  # a thread that has all of K is for a short one


class Loads(NamedTuple):
    """How a thread reads one operand."""

    rows: int
    k_major: bool
    piece: int  # values in one load: along K if it is K-major, and otherwise across its rows


class DirectSpec(Spec[DirectTiling]):
    @property
    def _own_objection(self) -> str | None:
        if not self.signature.is_plain or self.signature.has_blocks:
            return "it is only for gemm, with no block scales"
        if self._shared_bytes > self.device.shared_bytes:
            return f"{self.device.name} has too little shared memory for it"
        return None

    @property
    def is_avoided(self) -> bool:
        # A block's rows of complex128 would overflow L1 before their sectors were used up.
        return self.tiling.m > 4 and (self._sum_bytes > 128 or self.signature.dtype.itemsize > 8)

    @property
    def goes_across(self) -> bool:
        """Over a short K, tiles go along their rows. Otherwise they go down, and share B."""
        return self.tiling.threads_along_k == 1

    def can_read(self, layout: Layout, lines: int) -> bool:
        return True

    @property
    def threads(self) -> int:
        return (
            _LONE_THREADS if self.tiling.threads == 1 else max(self.tiling.threads, _LEAST_THREADS)
        )

    @property
    def tiles_per_block(self) -> int:
        return self.threads // self.tiling.threads

    @property
    def blocks_per_sm(self) -> int:
        addresses = sum(2 * loads.rows for loads in self.loads)
        vectors = 8 * len(self.signature.inputs.vectors)
        working = max(self.depth * self._registers_for_each_k + addresses, vectors)
        is_lean = self.tiling.threads == self.run == 1 and self.signature.is_bare
        other = _BARE_LONE_REGISTERS if is_lean else _OTHER_REGISTERS
        registers = max(self._sum_bytes // 4 + working + other, _FEWEST_REGISTERS)
        return max(int(65536 // (registers * self.threads)), 1)

    @property
    def band(self) -> tuple[int, int]:
        return self.tiling.m, self.tiling.thread_columns

    @property
    def stages(self) -> int:
        return 1

    @cached_property
    def run(self) -> int:
        """Neighbouring values of K that one thread takes. B is taken to be the larger operand."""
        a, b = (self._aligned_values(layout) if layout.by_rows else 1 for layout in self.layouts)
        is_b_shared_out = self.layouts[1].by_rows and self.tiling.threads_along_k > 1
        run = b if is_b_shared_out else max(a, b)
        # Narrow values that come one at a time fill a register each.
        return min(run, 4 * min(a, b)) if self.tiling.m > 1 else run

    @cached_property
    def loads(self) -> tuple[Loads, Loads]:
        def of(layout: Layout, rows: int) -> Loads:
            k_major = layout.by_rows and layout.copy_bytes > 0
            most = self.run if k_major else rows
            return Loads(rows, k_major, min(self._aligned_values(layout), most))

        a, b = self.layouts
        return of(a, self.tiling.m), of(b, self.tiling.thread_columns)

    @cached_property
    def depth(self) -> int:
        """Values of K that a thread has in flight."""
        tiling = self.tiling
        most = min(
            int(
                _LOADED_REGISTERS * (0.6 if self.threads > 256 else 1) / self._registers_for_each_k
            ),
            _MOST_MULTIPLIES // (tiling.m * tiling.thread_columns),
            _LONE_DEPTH if tiling.threads_along_k == 1 else 32,
        )
        return max(power_of_two_within(most), self.run)

    @cached_property
    def column_run(self) -> int:
        """Neighbouring columns that one thread takes: as few as leave its accesses wide."""
        tiling, signature, b = self.tiling, self.signature, self.loads[1]
        # Vectors and reductions take four neighbours at once.
        if tiling.threads > 1 or signature.inputs.vectors or signature.outputs.reductions:
            return tiling.thread_columns
        return min(max(1 if b.k_major else b.piece, self._aligned_results), tiling.thread_columns)

    @property
    def store_run(self) -> int:
        return min(self._aligned_results, self.column_run)

    @cached_property
    def kernel(self) -> Kernel:
        signature, tiling, (a, b) = self.signature, self.tiling, self.loads
        constants: dict[str, Constant] = {
            "A": TypeName(signature.formats[0].element),
            "B": TypeName(signature.formats[1].element),
            "Out": TypeName(signature.out_type.name),
            "Epilogue": signature.epilogue,
            "tile_m": tiling.m,
            "tile_n": tiling.n,
            "slices": tiling.threads_along_k,
            "depth": self.depth,
            "run": self.run,
            "a_k_major": a.k_major,
            "b_k_major": b.k_major,
            "a_piece": a.piece,
            "b_piece": b.piece,
            "column_run": self.column_run,
            "store_run": self.store_run,
            "threads": self.threads,
            "blocks_per_sm": self.blocks_per_sm,
            "shared_bytes": self._shared_bytes,
        }
        return Kernel(
            tiling.name,
            "kernels/direct_gemm.cuh",
            "DirectGemm",
            "MultistageParameters",
            tuple(constants.items()),
            self.threads,
            self._shared_bytes,
        )

    def _aligned_values(self, layout: Layout) -> int:
        return max(layout.copy_bytes // self.signature.dtype.itemsize, 1)

    @property
    def _registers_for_each_k(self) -> float:
        size = self.signature.dtype.itemsize
        return sum(rows / piece * ceil_div(piece * size, 4) for rows, _, piece in self.loads)

    @property
    def _sum_bytes(self) -> int:
        """Of a thread."""
        size = accumulator_type(self.signature.dtype).itemsize
        return self.tiling.m * self.tiling.thread_columns * size

    @property
    def _shared_bytes(self) -> int:
        """Each warp leaves its sums there, if a tile has several."""
        tiling = self.tiling
        return (tiling.threads > 32) * self.threads // 32 * tiling.threads_along_n * self._sum_bytes
