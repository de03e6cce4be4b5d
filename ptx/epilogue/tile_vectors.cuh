// The per-row and per-column values that one tile needs, staged in shared memory.
#pragma once
#include "core/tile.cuh"
#include "load/vector_iterator.cuh"

namespace pycutlass {

// The order of EpilogueParameters::factors, and of its offsets. Even ones run along rows and odd
// ones along columns, but a gated product's `up_` pair both run along columns.
enum Factor {
  row_scale,
  column_scale,
  row_bias,
  column_bias,
  out_scale,
  out_zero_point,
  up_scale,
  up_bias
};
enum Offset { row_zero_point, column_zero_point, row_sum, column_sum };

// Several vectors' slices, end to end. An absent one has length 0.
template <class Value, int... lengths>
struct VectorSlices {
  static constexpr int total = (lengths + ...);

  static CONSTEXPR int start(int vector) {
    int i = 0, sum = 0;
    ((sum += i++ < vector ? lengths : 0), ...);
    return sum;
  }

  // All the slices are one list of work, so that their loads are in flight together.
  DEVICE void load(const Vector* vectors, const EpilogueParameters& epilogue, const Tile& tile,
                   int thread, int threads) {
#pragma unroll 1
    for (int position = 4 * thread; position < total; position += 4 * threads) {
      int vector = 0, offset = position;
#pragma unroll
      for (int i = 1; i < int(sizeof...(lengths)); ++i) {
        if (position >= start(i)) vector = i, offset = position - start(i);
      }
      const bool columns = vector % 2 || vector == up_scale;
      const VectorIterator<Value> iterator(vectors[vector], tile.batch,
                                           columns ? epilogue.n : epilogue.m);
      groups[position / 4] = iterator.load((columns ? tile.column : tile.row) + offset);
    }
  }

  template <int vector, int count = 1>
  DEVICE Packed<Value, count> read(int channel) const {
    return isa::load_shared<Packed<Value, count>>(reinterpret_cast<const Value*>(groups) +
                                                  start(vector) + channel);
  }

  Packed<Value, 4> groups[total ? total / 4 : 1];
};

template <class Config>
struct TileVectors {
  static constexpr int m = Config::tile_m, n = result_columns<Config>;
  static constexpr int zero_points = Config::zero_points;

  VectorSlices<typename Config::Math, Config::scaled * m, Config::scaled * n, Config::row_bias * m,
               Config::column_bias * n, Config::out_scale * 4, Config::out_zero_point * 4,
               Config::gated * Config::scaled * n, Config::up_bias * n>
      factors;
  VectorSlices<int32, zero_points * m, zero_points * n, zero_points * m, zero_points * n> offsets;

  static constexpr bool needed = decltype(factors)::total || zero_points;

  DEVICE void load(const EpilogueParameters& epilogue, const Tile& tile, int thread, int threads) {
    if constexpr (decltype(factors)::total > 0) {
      factors.load(epilogue.factors, epilogue, tile, thread, threads);
    }
    if constexpr (zero_points) offsets.load(epilogue.offsets, epilogue, tile, thread, threads);
  }
};

}  // namespace pycutlass
