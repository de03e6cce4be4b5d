"""A fused w8a8 layer in Triton, and the pass that finishes other libraries' int32 sums.

M is not specialised on, so that one compilation serves every height.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl


@triton.jit
def _dequantized(
    sums: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    bias: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
) -> tl.tensor:
    row_scales = tl.load(scale_a + rows, mask=rows < m)
    column_scales = tl.load(scale_b + columns, mask=columns < n)
    offsets = tl.load(bias + columns, mask=columns < n).to(tl.float32)
    return sums.to(tl.float32) * row_scales[:, None] * column_scales[None, :] + offsets[None, :]


@triton.jit(do_not_specialize=["m"])
def fused_layer(
    a: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    bias: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
    persistent: tl.constexpr,
    halved: tl.constexpr,
) -> None:
    """Blocks take tiles in strips of eight rows, so that those running together share L2 lines.

    `halved` stores a tile in two halves, which leaves shared memory for one more stage.
    """
    tiles_m, tiles_n = tl.cdiv(m, tile_m), tl.cdiv(n, tile_n)
    strip_tiles = 8 * tiles_n
    first_tile, blocks = tl.program_id(0), tl.num_programs(0)
    for tile in tl.range(first_tile, tiles_m * tiles_n, blocks, flatten=persistent):
        strip_start = tile // strip_tiles * 8
        strip_height = tl.minimum(tiles_m - strip_start, 8)
        row = (strip_start + tile % strip_tiles % strip_height) * tile_m
        column = tile % strip_tiles // strip_height * tile_n

        sums = tl.zeros((tile_m, tile_n), tl.int32)
        for step in range(tl.cdiv(k, tile_k)):
            left = a.load([row, step * tile_k])
            right = weight.load([column, step * tile_k])
            sums = tl.dot(left, right.T, sums, out_dtype=tl.int32)

        rows = row + tl.arange(0, tile_m)
        if halved:
            half: tl.constexpr = tile_n // 2
            low, high = sums.reshape(tile_m, 2, half).permute(0, 2, 1).split()
            columns = column + tl.arange(0, half)
            values = _dequantized(low, rows, columns, scale_a, scale_b, bias, m, n)
            out.store([row, column], values.to(out.dtype))
            values = _dequantized(high, rows, columns + half, scale_a, scale_b, bias, m, n)
            out.store([row, column + half], values.to(out.dtype))
        else:
            columns = column + tl.arange(0, tile_n)
            values = _dequantized(sums, rows, columns, scale_a, scale_b, bias, m, n)
            out.store([row, column], values.to(out.dtype))


@triton.jit(do_not_specialize=["m"])
def dequantize(
    sums: tl.tensor,
    out: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    bias: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
) -> None:
    tiles_n = tl.cdiv(n, tile_n)
    rows = tl.program_id(0) // tiles_n * tile_m + tl.arange(0, tile_m)
    columns = tl.program_id(0) % tiles_n * tile_n + tl.arange(0, tile_n)
    places = rows[:, None].to(tl.int64) * n + columns[None, :]
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tile = tl.load(sums + places, mask=inside)
    values = _dequantized(tile, rows, columns, scale_a, scale_b, bias, m, n)
    tl.store(out + places, values.to(out.dtype.element_ty), mask=inside)
