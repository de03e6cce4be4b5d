// The per-row and per-column values that one tile needs, staged in shared memory.
#pragma once
#include "core/tile.cuh"
#include "load/vector_iterator.cuh"

namespace pycutlass {

enum class Axis { row, column, neither };

// Values are loaded four at a time.
CONSTEXPR int slice_length(Axis axis, int rows, int columns) {
  return axis == Axis::row ? rows : axis == Axis::column ? columns : 4;
}

// An epilogue's vectors of one type, from `vectors[first]` on, each given by the axis that it runs
// along.
template <class Value, int first, Axis... axes>
struct VectorList {};

// One list for each type that it has.
template <class... Lists>
struct VectorLists {};

// A tile's slices of one list's vectors, end to end.
template <class List, int rows, int columns>
struct VectorSlices;

template <class Value, int first, Axis... axes, int rows, int columns>
struct VectorSlices<VectorList<Value, first, axes...>, rows, columns> {
  static constexpr int count = sizeof...(axes);
  static constexpr int total = (0 + ... + slice_length(axes, rows, columns));

  static CONSTEXPR bool runs_along(Axis axis, int vector) {
    int i = 0;
    return ((i++ == vector && axes == axis) || ...);
  }
  static CONSTEXPR int start(int vector) {
    int i = 0, position = 0;
    ((position += i++ < vector ? slice_length(axes, rows, columns) : 0), ...);
    return position;
  }

  // The four values at that place among the slices.
  static DEVICE Packed<Value, 4> fetch(const EpilogueParameters& epilogue, const Tile& tile,
                                       int position) {
    int vector = 0, offset = position;
#pragma unroll
    for (int i = 1; i < count; ++i) {
      if (position >= start(i)) vector = i, offset = position - start(i);
    }
    const bool by_column = runs_along(Axis::column, vector);
    const VectorIterator<Value> iterator(epilogue.vectors[first + vector], tile.batch,
                                         by_column ? epilogue.n : epilogue.m);
    return iterator.load((by_column ? tile.column : tile.row) + offset);
  }

  // All the slices are one list of work, so that their loads are in flight together.
  DEVICE void load(const EpilogueParameters& epilogue, const Tile& tile, int thread, int threads) {
#pragma unroll 1
    for (int position = 4 * thread; position < total; position += 4 * threads)
      groups[position / 4] = fetch(epilogue, tile, position);
  }

  // Two neighbouring columns' values come in one load.
  template <int vector>
  DEVICE Value read(int row, int even_column, int odd) const {
    constexpr int position = start(vector);
    const Value* slice = reinterpret_cast<const Value*>(groups) + position;
    if constexpr (runs_along(Axis::column, vector)) {
      return isa::load_shared<Packed<Value, 2>>(slice + even_column).at[odd];
    } else {
      return isa::load_shared<Value>(slice + (runs_along(Axis::row, vector) ? row : 0));
    }
  }

  Packed<Value, 4> groups[total / 4];
};

template <class Lists, template <class, int, int> class Slices, int rows, int columns>
struct AllSlices;

template <class... Lists, template <class, int, int> class Slices, int rows, int columns>
struct AllSlices<VectorLists<Lists...>, Slices, rows, columns> : Slices<Lists, rows, columns>... {
  static constexpr bool needed = sizeof...(Lists) > 0;

  template <class... Arguments>
  DEVICE void load(const Arguments&... arguments) {
    (Slices<Lists, rows, columns>::load(arguments...), ...);
  }

  template <class List>
  DEVICE const auto& of() const {
    return static_cast<const Slices<List, rows, columns>&>(*this);
  }
};

template <class Config>
using TileVectors = AllSlices<typename Config::Epilogue::Vectors, VectorSlices, Config::tile_m,
                              result_columns<Config>>;

}  // namespace pycutlass
