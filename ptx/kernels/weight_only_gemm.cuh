// The simt and mma families with a narrow weight: one tile a block, through the cp.async ring.
// Warps lie along N, then along M, and then along K.
#pragma once
#include "atom/slice_sums.cuh"
#include "atom/weight_only_mma.cuh"
#include "epilogue/warp_epilogue.cuh"
#include "kernels/one_tile.cuh"
#include "mainloop/multistage.cuh"

namespace pycutlass {

template <class Config, class Atom>
struct WeightOnlyGemm {
  using Parameters = MultistageParameters;
  static constexpr int warps_across = Config::tile_n / Config::warp_n;
  static constexpr int warp_tiles = Config::tile_m / Config::warp_m * warps_across;
  static constexpr int slices = Config::tile_k / Config::warp_k, warps = warp_tiles * slices;
  static constexpr int threads = 32 * warps, blocks_per_sm = Config::blocks_per_sm;

  using Streams = StageStreams<Config, Atom, StridedStream<typename Atom::LayoutA, threads, 16>,
                               StridedCodeStream<Config, threads>, threads>;

  // The vectors load while the ring fills, since a short product would feel their latency.
  struct Memory {
    union {
      char ring[Config::stages * Streams::stage_bytes];
      struct {
        char staging[warps][Config::staging_bytes];
        Choose<(slices > 1), SliceSums<Config>, NoSlices> slice_sums;
      } epilogue;
    };
    TileVectors<Config> vectors;
  };
  static_assert(sizeof(Memory) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    with_own_tile<Config, threads>(parameters,
                                   [&](const Tile& tile) { run_tile(parameters, tile); });
  }

 private:
  static DEVICE void run_tile(const Parameters& parameters, const Tile& tile) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    Memory& memory = *reinterpret_cast<Memory*>(isa::kept_shared_memory());
    const uint32 warp = isa::thread_index() / 32, place = warp % warp_tiles;
    Atom atom(place / warps_across * Config::warp_m, place % warps_across * Config::warp_n,
              slices > 1 ? warp / warp_tiles * Config::warp_k : 0);
    Streams streams{{parameters.a, tile.batch, tile.row,
                     Config::grouped ? tile.row_end : epilogue.m, tile.k_begin},
                    {parameters.weights, tile, epilogue.n},
                    {parameters.scales, epilogue, tile},
                    tile.k_begin};
    isa::wait_for_previous_kernel();
    run_multistage<Config::stages>(atom, streams, memory.ring, tile.k_length, [&] {
      memory.vectors.load(epilogue, tile, isa::thread_index(), +threads);
    });
    isa::let_next_kernel_start();
    if (isa::thread_index() == 0) parameters.record.write();

    const auto store = [&]<class Sums>(const Sums& sums) {
      WarpEpilogue<Config, Sums>(sums, epilogue, nullptr, memory.epilogue.staging[warp])
          .run(memory.vectors, tile);
    };
    if constexpr (slices == 1) {
      store(atom);
    } else {
      memory.epilogue.slice_sums.write(atom, warp / warp_tiles);
      isa::sync_block();
      // The tile is dealt out afresh in small pieces, so that many warps share the adding.
      constexpr int down = Config::tile_m / 8, across = result_columns<Config> / 16;
#pragma unroll 1
      for (uint32 piece = warp; piece < down * across; piece += warps) {
        TransposedAccumulators<Config, 8, Config::weights> sums(
            piece % down * 8, piece / down * 16 * Config::weights);
        memory.epilogue.slice_sums.add_up(sums);
        store(sums);
      }
    }
  }
};

template <class Config>
using WeightOnlySimtGemm = WeightOnlyGemm<Config, WeightOnlyMmaAtom<Config, false>>;
template <class Config>
using WeightOnlyMmaGemm = WeightOnlyGemm<Config, WeightOnlyMmaAtom<Config, true>>;

}  // namespace pycutlass
