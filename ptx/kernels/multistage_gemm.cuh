// The simt and mma families: one tile a block, through the cp.async ring.
#pragma once
#include "atom/mma_sync.cuh"
#include "atom/simt.cuh"
#include "epilogue/warp_epilogue.cuh"
#include "mainloop/multistage.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config, class Atom>
struct MultistageGemm {
  using Parameters = MultistageParameters;
  static constexpr int warps_across = Config::tile_n / Config::warp_n;
  static constexpr int warps = Config::tile_m / Config::warp_m * warps_across;
  static constexpr int threads = 32 * warps, blocks_per_sm = Config::blocks_per_sm;

  using Streams = StreamPair<typename Atom::LayoutA, typename Atom::LayoutB, threads,
                             Config::a_copy_bytes, Config::b_copy_bytes>;
  static constexpr int stages = least(Config::shared_bytes / Streams::stage_bytes, 6);

  // The epilogue takes over the ring's memory.
  struct EpilogueMemory {
    char staging[warps][Config::staging_bytes];
    TileVectors<Config> vectors;
  };
  static_assert(sizeof(EpilogueMemory) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    const Tile tile =
        tile_of<Config::tile_m, Config::tile_n>(parameters.raster, isa::block_index());
    const uint32 warp = isa::thread_index() / 32;
    Atom atom(warp / warps_across * Config::warp_m, warp % warps_across * Config::warp_n);
    Streams streams{{parameters.a, tile.batch, tile.row, epilogue.m, tile.k_begin},
                    {parameters.b, tile.batch, tile.column, epilogue.n, tile.k_begin}};
    isa::wait_for_previous_kernel();
    run_multistage<stages>(atom, streams, isa::shared_memory(), tile.k_length);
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
