// The simt and mma families with a narrow weight: one tile a block, through the cp.async ring.
// Warps lie along N, then along M, and then along K.
#pragma once
#include "atom/weight_only_mma.cuh"
#include "epilogue/warp_epilogue.cuh"
#include "mainloop/multistage.cuh"
#include "schedule/one_tile.cuh"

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

  // A lane's accumulators for one unit and eight rows.
  using Four = Packed<uint32, 4>;
  static constexpr int units = Config::tile_n / 16, eights = Config::tile_m / 8;

  // The vectors load while the ring fills, since a short product would feel their latency.
  struct Memory {
    union {
      char ring[Config::stages * Streams::stage_bytes];
      struct {
        char staging[warps][Config::staging_bytes];
        Four partial_sums[slices > 1 ? slices * units * eights : 1][32];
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
    // This keeps memory busy while the kernel before ends, and is safe even if it writes them.
    if constexpr (Config::prefetch_k > 0)
      streams.b.prefetch(least(Config::prefetch_k, tile.k_length));
    isa::wait_for_previous_kernel();
    run_multistage<Config::stages>(atom, streams, memory.ring, tile.k_length, [&] {
      memory.vectors.load(epilogue, tile, isa::thread_index(), threads);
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
      write_partial_sums(memory, atom, warp / warp_tiles);
      isa::sync_block();
      // The tile is dealt out afresh in small pieces, so that many warps share the adding.
#pragma unroll 1
      for (uint32 piece = warp; piece < eights * units / Config::weights; piece += warps) {
        store(added_slices(memory, piece / eights * Config::weights, piece % eights));
      }
    }
  }

  static DEVICE Four* partial_sums(Memory& memory, int slice, int unit, int eight) {
    return &memory.epilogue
                .partial_sums[(slice * units + unit) * eights + eight][isa::lane_index()];
  }

  static DEVICE void write_partial_sums(Memory& memory, const Atom& atom, int slice) {
#pragma unroll
    for (int unit = 0; unit < Config::warp_n / 16; ++unit) {
#pragma unroll
      for (int eight = 0; eight < Config::warp_m / 8; ++eight) {
        const uint32* own = atom.words[unit] + 4 * eight;
        isa::store_shared(
            partial_sums(memory, slice, atom.first_column / 16 + unit, atom.first_row / 8 + eight),
            Four{own[0], own[1], own[2], own[3]});
      }
    }
  }

  // Of one unit of each weight, always in the same order.
  static DEVICE auto added_slices(Memory& memory, int first_unit, int eight) {
    TransposedAccumulators<Config, 8, Config::weights> sums(8 * eight, 16 * first_unit);
#pragma unroll
    for (int weight = 0; weight < Config::weights; ++weight) {
      Packed<float, 4> total{};
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        const auto part = isa::load_shared<Packed<float, 4>>(
            partial_sums(memory, slice, first_unit + weight, eight));
#pragma unroll
        for (int i = 0; i < 4; ++i) total.at[i] += part.at[i];
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.words[weight][i] = isa::bit_cast<uint32>(total.at[i]);
    }
    return sums;
  }
};

template <class Config>
using WeightOnlySimtGemm = WeightOnlyGemm<Config, WeightOnlyMmaAtom<Config, false>>;
template <class Config>
using WeightOnlyMmaGemm = WeightOnlyGemm<Config, WeightOnlyMmaAtom<Config, true>>;

}  // namespace pycutlass
