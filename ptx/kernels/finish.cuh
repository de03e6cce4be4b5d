// Adds split-K's partial sums, always in the same order, and applies the epilogue. With no slices
// it is the whole of a product over an empty K.
#pragma once
#include "core/runs.cuh"
#include "epilogue/arithmetic.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config>
struct Finish {
  using Parameters = FinishParameters;
  using Accumulator = typename Config::Accumulator;
  static constexpr int threads = Config::tile_m * Config::tile_n / 2, blocks_per_sm = 1;
  static_assert(sizeof(TileVectors<Config>) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    const Tile tile =
        tile_of<Config::tile_m, Config::tile_n>(parameters.raster, isa::block_index());
    const int row = 2 * isa::thread_index() / Config::tile_n;
    const int column = 2 * isa::thread_index() % Config::tile_n;
    const int columns_left = tile.row + row < epilogue.m ? epilogue.n - tile.column - column : 0;

    // A product kernel has waited before it starts this one, so only its sums are still to come.
    if (parameters.slices == 0) isa::wait_for_previous_kernel();
    isa::let_next_kernel_start();
    auto& vectors = *reinterpret_cast<TileVectors<Config>*>(isa::shared_memory());
    vectors.load(epilogue, tile, isa::thread_index(), +threads);
    isa::sync_block();
    isa::wait_for_previous_kernel();
    // A reduction needs all of a warp's lanes.
    if (columns_left <= 0 && !Reducing::needed) return;

    Packed<Accumulator, 2> sums{};
    if (columns_left > 0)
      sums = add_slices(parameters, tile.batch, tile.row + row, tile.column + column);
    const Packed<Accumulator, 1> first{sums.at[0]}, second{sums.at[1]};
    const Arithmetic<Config> arithmetic(epilogue, vectors, tile);
    Reducing reducing;
    const auto pairs = arithmetic.finish(first, second, row, column, [&](int odd, auto... values) {
      reducing.take(0, odd, values...);
    });
    const Band band{epilogue,         tile.batch,
                    tile.row + row,   tile.column + column / warp_columns * warp_columns,
                    warp_columns,     0,
                    isa::lane_index()};
    reducing.end_subtile(band, 0);
    reducing.end_band(band);

    if (Config::Epilogue::matrices == 0 || columns_left <= 0) return;
    char* target = epilogue.out.at(tile.batch, tile.row + row, tile.column + column);
    isa::store_global(target, pairs.at[0].at[0]);
    if (columns_left > 1) isa::store_global(target + epilogue.out.column_stride, pairs.at[0].at[1]);
    arithmetic.store_further(pairs, row, column, columns_left);
  }

 private:
  static constexpr int slices_at_once = Config::slices_at_once, warp_columns = 64;
  using Reducing = WarpReductions<typename Config::Epilogue::Reductions, Spread<1, 1, 1>,
                                  Spread<warp_columns, 32, 2>, 0, 0b11111>;

  // The rows of partial sums are padded, so a pair can always be read.
  static DEVICE Packed<Accumulator, 2> add_slices(const Parameters& parameters, Batch batch,
                                                  int row, int column) {
    const Matrix& partial = parameters.partial_sums;
    const char* source = partial.at({batch.inner, batch.outer * parameters.slices}, row, column);
    Packed<Accumulator, 2> sums{};
    // Unrolling alone would fetch the last few slices one by one, each a trip to L2.
#pragma unroll 1
    for (int first = 0; first < parameters.slices; first += slices_at_once) {
      Packed<Accumulator, 2> pairs[slices_at_once]{};
#pragma unroll
      for (int i = 0; i < slices_at_once; ++i) {
        if (first + i < parameters.slices)
          pairs[i] = load_global_run<Accumulator, 2>(source + (first + i) * partial.outer_stride);
      }
#pragma unroll
      for (const auto& pair : pairs) {
        for (int i = 0; i < 2; ++i) sums.at[i] = add(sums.at[i], pair.at[i]);
      }
    }
    return sums;
  }
};

}  // namespace pycutlass
