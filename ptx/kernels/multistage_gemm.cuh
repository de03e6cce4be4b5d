// The simt and mma families: one tile a block, through the cp.async ring.
#pragma once
#include "atom/mma_sync.cuh"
#include "atom/simt.cuh"
#include "epilogue/clear.cuh"
#include "epilogue/warp_epilogue.cuh"
#include "load/window_stream.cuh"
#include "mainloop/multistage.cuh"
#include "schedule/grouped.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config, class Atom>
struct MultistageGemm {
  using Parameters = MultistageParameters;
  static constexpr int warps_across = Config::tile_n / Config::warp_n;
  static constexpr int warps = Config::tile_m / Config::warp_m * warps_across;
  static constexpr int threads = 32 * warps, blocks_per_sm = Config::blocks_per_sm;

  using LayoutA = typename Atom::LayoutA;
  using LayoutB = typename Atom::LayoutB;
  using StreamA = Choose<Config::windowed, WindowStream<LayoutA, threads, Config::a_copy_bytes>,
                         StridedStream<LayoutA, threads, Config::a_copy_bytes>>;
  using StreamB = StridedStream<LayoutB, threads, Config::b_copy_bytes, Config::weights>;
  using Streams = StreamPair<LayoutA, LayoutB, StreamA, StreamB>;
  static_assert(Config::stages * Streams::stage_bytes <= Config::shared_bytes);

  // The epilogue takes over the ring's memory.
  struct EpilogueMemory {
    char staging[warps][Config::staging_bytes];
    TileVectors<Config> vectors;
  };
  static_assert(sizeof(EpilogueMemory) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    if constexpr (Config::grouped) {
      // The grid has a block for as many tiles as any groups could make.
      isa::wait_for_previous_kernel();
      const GroupedSchedule<Config::tile_m, result_columns<Config>> at(parameters.groups);
      if (at.has_work()) run_tile(parameters, at.tile(0));
      if (at.has_unused_tile())
        clear_tile<Config>(parameters.epilogue, at.tile(0), isa::thread_index(), threads);
    } else {
      run_tile(parameters, tile_of<Config::tile_m, result_columns<Config>>(parameters.raster,
                                                                           isa::block_index()));
    }
  }

 private:
  static DEVICE StreamA stream_a(const Parameters& parameters, const Tile& tile) {
    const int rows = Config::grouped ? tile.row_end : parameters.epilogue.m;
    if constexpr (Config::windowed) {
      return {parameters.a, parameters.window, tile, rows};
    } else {
      return {parameters.a, tile.batch, tile.row, rows, tile.k_begin};
    }
  }

  static DEVICE StreamB stream_b(const Parameters& parameters, const Tile& tile) {
    const Matrix& b = StreamB::own_matrix() ? parameters.weights[1] : parameters.weights[0];
    return {b, tile.batch, tile.column, parameters.epilogue.n, tile.k_begin};
  }

  static DEVICE void run_tile(const Parameters& parameters, const Tile& tile) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    const uint32 warp = isa::thread_index() / 32;
    Atom atom(warp / warps_across * Config::warp_m, warp % warps_across * Config::warp_n);
    Streams streams{stream_a(parameters, tile), stream_b(parameters, tile)};
    isa::wait_for_previous_kernel();
    run_multistage<Config::stages>(atom, streams, isa::shared_memory(), tile.k_length);
    isa::let_next_kernel_start();
    if (isa::thread_index() == 0) parameters.record.write();

    auto& memory = *reinterpret_cast<EpilogueMemory*>(isa::shared_memory());
    if constexpr (TileVectors<Config>::needed) {
      memory.vectors.load(epilogue, tile, isa::thread_index(), threads);
      isa::sync_block();
    }
    WarpEpilogue<Config, Atom>(atom, epilogue, nullptr, memory.staging[warp])
        .run(memory.vectors, tile);
  }
};

template <class Config>
using SimtGemm = MultistageGemm<Config, SimtAtom<Config>>;
template <class Config>
using MmaGemm = MultistageGemm<Config, MmaAtom<Config>>;

}  // namespace pycutlass
