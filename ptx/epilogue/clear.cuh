// Zeros for the rows of a grouped product that belong to no group.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"

namespace pycutlass {

template <class Config>
DEVICE void clear_tile(const EpilogueParameters& epilogue, const Tile& tile, int thread,
                       int threads) {
  constexpr int columns = result_columns<Config>;
  const int count = least(+Config::tile_m, tile.row_end - tile.row) * columns;
#pragma unroll 1
  for (uint32 i = thread; i < uint32(count); i += threads) {
    const int row = tile.row + i / columns, column = tile.column + i % columns;
    if (column >= epilogue.n) continue;
#pragma unroll
    for (int matrix = 0; matrix < Config::Epilogue::matrices; ++matrix) {
      const Matrix& target = matrix ? epilogue.further[matrix - 1] : epilogue.out;
      isa::store_global(target.at({}, row, column), typename Config::Out{});
    }
  }
}

}  // namespace pycutlass
