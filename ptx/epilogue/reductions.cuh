// A warp's share of an epilogue's reductions. It reduces its own columns of each row, or each band
// of its rows of each column, and leaves that part in global memory for kernels/reduce_parts.cuh.
#pragma once
#include "core/shuffle.cuh"
#include "epilogue/reducers.cuh"
#include "epilogue/tile_vectors.cuh"

namespace pycutlass {

// It gives a value for each row or for each column. Its parts go to `further[target]`, which has a
// row for each of those values.
template <class Reducer, Axis axis, int target>
struct Reduction {};

template <class... Reductions>
struct ReductionList {};

// Some of a warp's rows, by all of its columns. `top` and `left` count from the result's corner.
struct Band {
  const EpilogueParameters& epilogue;
  Batch batch;
  int top, left, columns, row_lane, column_lane;
};

// `Rows` spread a band and `Columns` a subtile. The lanes that share a row differ in `column_bits`
// of their index, and those that share a column in `row_bits`.
template <class Reduction, class Rows, class Columns, int row_bits, int column_bits>
class WarpReduction;

template <class Reducer, Axis axis, int target, class Rows, class Columns, int row_bits,
          int column_bits>
class WarpReduction<Reduction<Reducer, axis, target>, Rows, Columns, row_bits, column_bits> {
  using Value = typename Reducer::Value;

 public:
  DEVICE void take(int row_slot, int column_slot, Value value) {
    values_[row_slot][column_slot] = value;
  }

  // The subtile starts `further` columns into the band.
  DEVICE void end_subtile(const Band& band, int further) {
    const int columns_left = least(band.epilogue.n - band.left, band.columns) - further;
    if constexpr (axis == Axis::row) {
      if (columns_left < Columns::extent)
        keep_only([&](int, int slot) {
          return Columns::position(slot, band.column_lane) < columns_left;
        });
#pragma unroll
      for (int row = 0; row < Rows::slots; ++row)
        rows_[row].add(values_[row],
                       [&](int slot) { return further + Columns::position(slot, 0); });
    } else {
      const int rows_left = band.epilogue.m - band.top;
      if (rows_left < Rows::extent)
        keep_only([&](int slot, int) { return Rows::position(slot, band.row_lane) < rows_left; });
#pragma unroll
      for (int slot = 0; slot < Columns::slots; ++slot) {
        const int column = Columns::position(slot, band.column_lane);
        const Reducer whole = reduced_column(band, slot);
        if (band.row_lane == 0 && rows_left > 0 && column < columns_left)
          store(band, band.left + further + column, uint32(band.top) / Rows::extent, whole);
      }
    }
  }

  DEVICE void end_band(const Band& band) {
    if constexpr (axis == Axis::row) {
#pragma unroll
      for (int slot = 0; slot < Rows::slots; ++slot) {
        const int row = band.top + Rows::position(slot, band.row_lane);
        rows_[slot].move_by(band.left + Columns::position(0, band.column_lane));
        const Reducer whole = across_lanes<column_bits>(rows_[slot]);
        if (band.column_lane == 0 && row < band.epilogue.m && band.left < band.epilogue.n)
          store(band, row, uint32(band.left) / band.columns, whole);
        rows_[slot] = {};
      }
    }
  }

 private:
  template <class Test>
  DEVICE void keep_only(Test is_inside) {
#pragma unroll
    for (int i = 0; i < Rows::slots * Columns::slots; ++i) {
      const int row = i / Columns::slots, column = i % Columns::slots;
      if (!is_inside(row, column)) values_[row][column] = Reducer::nothing();
    }
  }

  DEVICE Reducer reduced_column(const Band& band, int column_slot) const {
    Value run[Rows::slots];
#pragma unroll
    for (int row = 0; row < Rows::slots; ++row) run[row] = values_[row][column_slot];
    Reducer own;
    own.add(run, [](int slot) { return Rows::position(slot, 0); });
    own.move_by(band.top + Rows::position(0, band.row_lane));
    return across_lanes<row_bits>(own);
  }

  template <int bits>
  static DEVICE Reducer across_lanes(Reducer own) {
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
      if (bits & mask) own.merge(shuffled(own, mask));
    }
    return own;
  }

  static DEVICE void store(const Band& band, int line, int part, const Reducer& reducer) {
    isa::store_global(band.epilogue.further[target].at(band.batch, line, part), reducer);
  }

  Value values_[Rows::slots][Columns::slots] = {};
  Reducer rows_[Rows::slots];
};

template <class List, class Rows, class Columns, int row_bits, int column_bits>
class WarpReductions;

template <class... Reductions, class Rows, class Columns, int row_bits, int column_bits>
class WarpReductions<ReductionList<Reductions...>, Rows, Columns, row_bits, column_bits>
    : WarpReduction<Reductions, Rows, Columns, row_bits, column_bits>... {
  template <class Reduction>
  using One = WarpReduction<Reduction, Rows, Columns, row_bits, column_bits>;

 public:
  static constexpr bool needed = sizeof...(Reductions) > 0;

  template <class... Values>
  DEVICE void take(int row_slot, int column_slot, Values... values) {
    (One<Reductions>::take(row_slot, column_slot, values), ...);
  }
  DEVICE void end_subtile(const Band& band, int further) {
    (One<Reductions>::end_subtile(band, further), ...);
  }
  DEVICE void end_band(const Band& band) { (One<Reductions>::end_band(band), ...); }
};

}  // namespace pycutlass
