"""An epilogue on split-K's partial sums, or on none: see ptx/kernels/finish.cuh."""

from dataclasses import replace

from pycutlass.model.epilogue import Axis, Epilogue, Operation, Source, Tile, Vector
from pycutlass.model.kernel import Constant, Kernel, TypeName
from pycutlass.model.operand import Format, Operand
from pycutlass.model.problem import Problem
from pycutlass.model.types import FLOAT32, accumulator_type
from pycutlass.model.view import View
from pycutlass.planning.signature import Signature
from pycutlass.planning.spec import vector_bytes
from pycutlass.planning.steps import FinishStep

_TILE, _NARROW_TILE = (4, 128), (32, 16)
FINISH_BAND = (1, 64)  # a warp's share of the first, which is the one that can reduce
SLICES_AT_ONCE = 8  # whose partial sums a thread fetches together


def finish_steps(
    problem: Problem, partial_sums: View | None = None, slices: int = 0
) -> list[FinishStep]:
    signature = Signature.of(problem)
    is_narrow = problem.n <= 2 * _NARROW_TILE[1] and not signature.outputs.reductions
    tile_m, tile_n = tile = _NARROW_TILE if is_narrow else _TILE
    shared_bytes = vector_bytes(signature, tile_m, tile_n)
    constants: dict[str, Constant] = {
        "Accumulator": TypeName(accumulator_type(signature.dtype).name),
        "Out": TypeName(signature.out_type.name),
        "Epilogue": signature.epilogue,
        "weights": 1,
        "tile_m": tile_m,
        "tile_n": tile_n,
        "slices_at_once": SLICES_AT_ONCE,
        "shared_bytes": shared_bytes,
    }
    kernel = Kernel(
        "finish",
        "kernels/finish.cuh",
        "Finish",
        "FinishParameters",
        tuple(constants.items()),
        tile_m * tile_n // 2,
        shared_bytes,
    )
    return [FinishStep(kernel, part, tile, partial_sums, slices) for part in problem.parts()]


def conversion_steps(source: Source, target: View) -> list[FinishStep]:
    """Fill `target` from an array of its shape, or with a number: the epilogue of an empty sum."""
    leaf = (
        Tile("values", source.array.dtype.name)
        if source.array
        else Vector("values", "float32", Axis.NEITHER)
    )
    epilogue = Epilogue(
        Operation("widen_to<float32>", "float32", (leaf,)), FLOAT32, {"values": source}
    )
    a, b = (
        Operand(replace(view, dtype=FLOAT32, shape=(*view.shape[:-1], 0)), Format.of(FLOAT32))
        for view in (target, target.transposed())
    )
    return finish_steps(Problem(a, (b,), target, epilogue))
