// The per-row and per-column values that one thread's own small tile needs, in its registers.
#pragma once
#include "epilogue/tile_vectors.cuh"

namespace pycutlass {

template <class List, int rows>
struct OwnSlices;

// The tile has at most four columns.
template <class Value, Axis... axes, int rows>
struct OwnSlices<VectorList<Value, axes...>, rows> {
  using Layout = VectorSlices<VectorList<Value, axes...>, ceil_div(rows, 4) * 4, 4>;
  static constexpr int count = Layout::count;

  DEVICE void load(const Vector* vectors, const EpilogueParameters& epilogue, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < Layout::total / 4; ++i)
      groups[i] = Layout::fetch(vectors, epilogue, tile, 4 * i);
  }

  template <int vector>
  DEVICE Value read(int row, int even_column, int odd) const {
    const int along = Layout::runs_along(Axis::column, vector) ? even_column + odd
                      : Layout::runs_along(Axis::row, vector)  ? row
                                                               : 0;
    const int position = Layout::start(vector) + along;
    return groups[position / 4].at[position % 4];
  }

  Packed<Value, 4> groups[count ? Layout::total / 4 : 1];
};

template <class Config>
struct ThreadVectors {
  OwnSlices<typename Config::Epilogue::Factors, Config::tile_m> factors;
  OwnSlices<typename Config::Epilogue::Offsets, Config::tile_m> offsets;

  DEVICE ThreadVectors(const EpilogueParameters& epilogue, const Tile& tile) {
    if constexpr (decltype(factors)::count > 0) factors.load(epilogue.vectors, epilogue, tile);
    offsets.load(epilogue.vectors + factors.count, epilogue, tile);
  }
};

}  // namespace pycutlass
