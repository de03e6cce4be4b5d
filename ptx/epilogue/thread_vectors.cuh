// The per-row and per-column values that one thread's own small tile needs, in its registers.
#pragma once
#include "epilogue/tile_vectors.cuh"

namespace pycutlass {

template <class List, int rows, int columns>
struct OwnSlices;

template <class Value, int first, Axis... axes, int rows, int columns>
struct OwnSlices<VectorList<Value, first, axes...>, rows, columns> {
  using Layout = VectorSlices<VectorList<Value, first, axes...>, rows, columns>;

  DEVICE void load(const EpilogueParameters& epilogue, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < Layout::total / 4; ++i) groups[i] = Layout::fetch(epilogue, tile, 4 * i);
  }

  template <int vector>
  DEVICE Value read(int row, int even_column, int odd) const {
    const int along = Layout::runs_along(Axis::column, vector) ? even_column + odd
                      : Layout::runs_along(Axis::row, vector)  ? row
                                                               : 0;
    const int position = Layout::start(vector) + along;
    return groups[position / 4].at[position % 4];
  }

  Packed<Value, 4> groups[Layout::total / 4];
};

// The tile has at most four columns.
template <class Config>
using ThreadVectors =
    AllSlices<typename Config::Epilogue::Vectors, OwnSlices, ceil_div(Config::tile_m, 4) * 4, 4>;

}  // namespace pycutlass
