// Thin and tiny products, which use each value too few times to be worth a ring in shared memory.
// Threads read their operands where they lie, and one block may hold the tiles of many matrices.
//
// A tile's threads are `neighbours` along N by `slices` along K. Each has all of the tile's rows.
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
  using Sums = Accumulator[rows][columns];
  static_assert(tile_warps < 2 || threads / 32 * neighbours * sizeof(Sums) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    const uint32 thread = isa::thread_index(), last = parameters.raster.work_items - 1;
    const uint32 item =
        uint32(isa::block_index()) * (threads / tile_threads) + thread / tile_threads;
    const int slice = thread % tile_threads / neighbours;
    Tile tile = tile_of<rows, Config::tile_n>(parameters.raster, least(item, last));
    tile.column += thread % neighbours * columns;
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
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      if (tile.row + row >= epilogue.m) continue;
      store_run(arithmetic, epilogue, tile, row, 0, sums[row],
                [&](int column, auto... values) { reducing.take(row, column, values...); });
    }
    const Band band{epilogue, tile.batch, tile.row, tile.column, columns, 0, 0};
    reducing.end_subtile(band, 0);
    reducing.end_band(band);
  }

 private:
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
        parameters.a, tile.batch, tile.row, parameters.epilogue.m, k);
    DirectStream<typename Config::B, columns, Along, Config::b_k_major, b_piece> b(
        parameters.weights[0], tile.batch, tile.column, parameters.epilogue.n, k);
#pragma unroll 1
    for (int left = end - begin; left > 0; left -= Along::extent, a.advance(), b.advance()) {
      const auto from_b = b.load(left);
      const auto from_a = a.load(left);
#pragma unroll
      for (int slot = 0; slot < Along::slots; ++slot) {
        for_each_sum([&](int row, int column) {
          sums[row][column] =
              multiply_add(from_a.value(row, slot), from_b.value(column, slot), sums[row][column]);
        });
      }
    }
  }

  // Into the first slice's threads, always in the same order.
  static DEVICE void add_slices(Sums& sums) {
#pragma unroll
    for (int mask = neighbours; mask < least(tile_threads, 32); mask *= 2) {
      for_each_sum([&](int row, int column) {
        sums[row][column] = add(sums[row][column], shuffled(sums[row][column], mask));
      });
    }
    if constexpr (tile_warps > 1) {
      const int warp = isa::thread_index() / 32, lane = isa::lane_index();
      const auto place = [&](int warp, int row, int column) {
        return reinterpret_cast<Accumulator*>(isa::shared_memory()) +
               ((warp * rows + row) * columns + column) * neighbours + lane;
      };
      if (lane < neighbours) {
        for_each_sum([&](int row, int column) {
          isa::store_shared(place(warp, row, column), sums[row][column]);
        });
      }
      isa::sync_block();
      if (isa::thread_index() % tile_threads >= neighbours) return;
#pragma unroll(rows > 1 ? 1 : 8)
      for (int other = warp + 1; other < warp + tile_warps; ++other) {
        for_each_sum([&](int row, int column) {
          sums[row][column] =
              add(sums[row][column], isa::load_shared<Accumulator>(place(other, row, column)));
        });
      }
    }
  }

  template <class Visit>
  static DEVICE void for_each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < rows * columns; ++i) visit(i / columns, i % columns);
  }
};

}  // namespace pycutlass
