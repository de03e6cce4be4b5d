// A thread's own run of results, from its registers straight to global memory.
#pragma once
#include "epilogue/arithmetic.cuh"

namespace pycutlass {

// `row` and `column` count from the tile's corner, and `target` is that place in the result. Only
// an even column can read vectors. Config::store_run results leave at once, and N is a multiple of
// that. `reduce(i, values...)` gets what the reductions take in.
template <class Config, class Vectors, class Accumulator, int count, class Reduce = Ignore>
DEVICE void store_run(const Arithmetic<Config, Vectors>& arithmetic,
                      const EpilogueParameters& epilogue, const Tile& tile, int row, int column,
                      char* target, const Accumulator (&sums)[count], Reduce reduce = {}) {
  using Run = Packed<typename Config::Out, Config::store_run>;
  using Sum = Packed<Accumulator, 1>;
  Run runs[count / Config::store_run];
#pragma unroll
  for (int i = 0; i < count; i += 2) {
    const auto pairs = arithmetic.finish(Sum{sums[i]}, Sum{sums[least(i + 1, count - 1)]}, row,
                                         column + i, [&](int odd, auto... values) {
                                           if (i + odd < count) reduce(i + odd, values...);
                                         });
    arithmetic.store_further(pairs, row, column + i,
                             least(count - i, epilogue.n - tile.column - column - i));
#pragma unroll
    for (int j = i; j < least(i + 2, count); ++j)
      runs[j / Config::store_run].at[j % Config::store_run] = pairs.at[0].at[j - i];
  }
#pragma unroll
  for (int i = 0; i < count; i += Config::store_run) {
    if (Config::Epilogue::matrices > 0 && tile.column + column + i < epilogue.n)
      isa::store_global(target + i * epilogue.out.column_stride, runs[i / Config::store_run]);
  }
}

}  // namespace pycutlass
