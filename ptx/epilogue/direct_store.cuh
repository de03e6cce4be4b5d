// A thread's own run of results, from its registers straight to global memory.
#pragma once
#include "epilogue/arithmetic.cuh"

namespace pycutlass {

// `row` and `column`, which is even, count from the tile's corner. Config::store_run results leave
// at once, and N is a multiple of that.
template <class Config, class Vectors, class Accumulator, int count>
DEVICE void store_run(const Arithmetic<Config, Vectors>& arithmetic,
                      const EpilogueParameters& epilogue, const Tile& tile, int row, int column,
                      const Accumulator (&sums)[count]) {
  using Run = Packed<typename Config::Out, Config::store_run>;
  using Sum = Packed<Accumulator, 1>;
  Run runs[count / Config::store_run];
#pragma unroll
  for (int i = 0; i < count; i += 2) {
    const auto pair =
        arithmetic.finish(Sum{sums[i]}, Sum{sums[least(i + 1, count - 1)]}, row, column + i);
#pragma unroll
    for (int j = i; j < least(i + 2, count); ++j)
      runs[j / Config::store_run].at[j % Config::store_run] = pair.at[j - i];
  }
  char* target = epilogue.out.at(tile.out_batch, tile.row + row, tile.column + column);
#pragma unroll
  for (int i = 0; i < count; i += Config::store_run) {
    if (tile.column + column + i < epilogue.n)
      isa::store_global(target + i * epilogue.out.column_stride, runs[i / Config::store_run]);
  }
}

}  // namespace pycutlass
