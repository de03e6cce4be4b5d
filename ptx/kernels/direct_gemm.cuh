// Thin and tiny products, which use each value too few times to be worth a ring in shared memory.
// Threads read their operands where they lie, and one block may hold the tiles of many matrices.
//
// A tile's threads are `neighbours` along N by `slices` along K. Each has all of the tile's rows.
// Tiles of one thread take turns along a row, a run each, so that a warp's stores fill sectors.
#pragma once
#include "epilogue/direct_store.cuh"
#include "epilogue/thread_vectors.cuh"
#include "load/direct_fragment.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config>
struct DirectGemm {
  using Parameters = MultistageParameters;
  using Accumulator = AccumulatorOf<typename Config::A>;
  static constexpr int threads = Config::threads, blocks_per_sm = Config::blocks_per_sm;
  static constexpr int rows = Config::tile_m, columns = least(+Config::tile_n, 4);
  static constexpr int neighbours = Config::tile_n / columns, slices = Config::slices;
  static constexpr int tile_threads = neighbours * slices, tile_warps = tile_threads / 32;
  static constexpr int column_run = Config::column_run, turns = columns / column_run;
  using Sums = Accumulator[rows][turns][column_run];
  static_assert(turns == 1 || tile_threads == 1);
  static_assert(tile_warps < 2 || threads / 32 * neighbours * sizeof(Sums) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    const uint32 thread = isa::thread_index(), last = parameters.raster.work_items - 1;
    const uint32 item =
        uint32(isa::block_index()) * (threads / tile_threads) + thread / tile_threads;
    const int slice = thread % tile_threads / neighbours;
    Tile tile = tile_of_one_strip<rows, neighbours * column_run, slices == 1>(parameters.raster,
                                                                              least(item, last));
    tile.column += thread % neighbours * column_run;
    const bool has_results = item <= last && tile.column < epilogue.n;

    Sums sums{};
    isa::wait_for_previous_kernel();
    if (has_results) multiply(sums, parameters, tile, slice);
    isa::let_next_kernel_start();
    add_slices(sums);
    if (!has_results || slice > 0) return;

    ThreadVectors<Config> vectors;
    vectors.load(epilogue, tile);
    const Arithmetic<Config, ThreadVectors<Config>> arithmetic(epilogue, vectors, tile);
    WarpReductions<typename Config::Epilogue::Reductions, Spread<rows, 1, 1>, Spread<columns, 1, 1>,
                   0, 0>
        reducing;
    const Matrix& out = epilogue.out;
    const uint32 turn_columns = columns_of_a_turn(epilogue);
    char* targets[turns] = {out.corner(tile.out_batch, tile.row, tile.column)};
#pragma unroll
    for (int turn = 1; turn < turns; ++turn)
      targets[turn] = targets[turn - 1] + turn_columns * out.column_stride;
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      if (row >= epilogue.m - tile.row) break;
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        store_run(arithmetic, epilogue, tile, row, turn * turn_columns, targets[turn],
                  sums[row][turn],
                  [&](int column, auto... values) { reducing.take(row, column, values...); });
        targets[turn] += out.row_stride;
      }
    }
    const Band band{epilogue, tile.batch, tile.row, tile.column, columns, 0, 0};
    reducing.end_subtile(band, 0);
    reducing.end_band(band);
  }

 private:
  // From one of a thread's runs to its next: a run for each tile along the row.
  static DEVICE uint32 columns_of_a_turn(const EpilogueParameters& epilogue) {
    return (uint32(epilogue.n) + columns - 1) / columns * column_run;
  }

  static DEVICE void multiply(Sums& sums, const Parameters& parameters, const Tile& tile,
                              int slice) {
    using Along = Spread<slices * Config::depth, slices, Config::run>;
    const int whole = tile.k_length / Config::run * Config::run;
    accumulate<Along, Config::a_piece, Config::b_piece>(sums, parameters, tile, slice * Config::run,
                                                        whole);
    // Only a padded copy ends within a run. What follows there may be anything.
    if constexpr (Config::run > 1)
      accumulate<Spread<slices, slices, 1>, 1, 1>(sums, parameters, tile, whole + slice,
                                                  tile.k_length);
  }

  template <class Along, int a_piece, int b_piece>
  static DEVICE void accumulate(Sums& sums, const Parameters& parameters, const Tile& tile,
                                int begin, int end) {
    const int k = tile.k_begin + least(begin, end);
    DirectStream<typename Config::A, rows, Along, Config::a_k_major, a_piece> a(
        parameters.a, tile.batch, [&](int row) { return tile.row + row; }, parameters.epilogue.m,
        k);
    const auto column_of = [&](uint32 column) {
      return tile.column + column / column_run * columns_of_a_turn(parameters.epilogue) +
             column % column_run;
    };
    DirectStream<typename Config::B, columns, Along, Config::b_k_major, b_piece> b(
        parameters.weights[0], tile.batch, column_of, parameters.epilogue.n, k);
#pragma unroll 1
    for (int left = end - begin; left > 0; left -= Along::extent, a.advance(), b.advance()) {
      const auto from_b = b.load(left);
      const auto from_a = a.load(left);
#pragma unroll
      for (int slot = 0; slot < Along::slots; ++slot) {
        for_each_sum(sums, [&](Accumulator& sum, int row, int column) {
          sum = multiply_add(from_a.value(row, slot), from_b.value(column, slot), sum);
        });
      }
    }
  }

  // Into the first slice's threads, always in the same order.
  static DEVICE void add_slices(Sums& sums) {
#pragma unroll
    for (int mask = neighbours; mask < least(tile_threads, 32); mask *= 2) {
      for_each_sum(sums, [&](Accumulator& sum, int, int) { sum = add(sum, shuffled(sum, mask)); });
    }
    if constexpr (tile_warps > 1) {
      const int warp = isa::thread_index() / 32, lane = isa::lane_index();
      const auto place = [&](int warp, int row, int column) {
        return reinterpret_cast<Accumulator*>(isa::shared_memory()) +
               ((warp * rows + row) * columns + column) * neighbours + lane;
      };
      if (lane < neighbours) {
        for_each_sum(sums, [&](Accumulator& sum, int row, int column) {
          isa::store_shared(place(warp, row, column), sum);
        });
      }
      isa::sync_block();
      if (isa::thread_index() % tile_threads >= neighbours) return;
#pragma unroll(rows > 1 ? 1 : 8)
      for (int other = warp + 1; other < warp + tile_warps; ++other) {
        for_each_sum(sums, [&](Accumulator& sum, int row, int column) {
          sum = add(sum, isa::load_shared<Accumulator>(place(other, row, column)));
        });
      }
    }
  }

  template <class Visit>
  static DEVICE void for_each_sum(Sums& sums, Visit visit) {
#pragma unroll
    for (int i = 0; i < rows * columns; ++i) {
      const int row = i / columns, column = i % columns;
      visit(sums[row][column / column_run][column % column_run], row, column);
    }
  }
};

}  // namespace pycutlass
