// The simt and mma families: one tile a block, through the cp.async ring.
#pragma once
#include "atom/block_scaled.cuh"
#include "atom/complex_mma.cuh"
#include "atom/parts_mma.cuh"
#include "atom/simt.cuh"
#include "epilogue/redo_by_fma.cuh"
#include "epilogue/warp_epilogue.cuh"
#include "kernels/one_tile.cuh"
#include "load/shifted_stream.cuh"
#include "load/strided_stream.cuh"
#include "load/window_stream.cuh"
#include "mainloop/multistage.cuh"

namespace pycutlass {

template <class Config, class Unscaled>
struct MultistageGemm {
  using Parameters = MultistageParameters;
  using Atom = Choose<StageScales<Config>::exist, BlockScaledAtom<Config, Unscaled>, Unscaled>;
  static constexpr int warps_across = Config::tile_n / Config::warp_n;
  static constexpr int warps = Config::tile_m / Config::warp_m * warps_across;
  static constexpr int threads = 32 * warps, blocks_per_sm = Config::blocks_per_sm;

  using LayoutA = typename Atom::LayoutA;
  using LayoutB = typename Atom::LayoutB;
  static constexpr bool shifts_a = Config::a_copy_bytes < 4, shifts_b = Config::b_copy_bytes < 4;
  using StreamA = Choose<Config::windowed, WindowStream<LayoutA, threads, Config::a_copy_bytes>,
                         Choose<shifts_a, ShiftedStream<LayoutA, threads>,
                                StridedStream<LayoutA, threads, Config::a_copy_bytes>>>;
  using StreamB = Choose<shifts_b, ShiftedStream<LayoutB, threads>,
                         StridedStream<LayoutB, threads, Config::b_copy_bytes, Config::weights>>;
  static_assert(Config::stages == 2 || !(shifts_a || shifts_b));
  using Streams = StageStreams<Config, Atom, StreamA, StreamB, threads>;
  static_assert(Config::stages * Streams::stage_bytes <= Config::shared_bytes);

  // The epilogue takes over the ring's memory.
  struct EpilogueMemory {
    char staging[warps][Config::staging_bytes];
    TileVectors<Config> vectors;
  };
  static_assert(sizeof(EpilogueMemory) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    with_own_tile<Config, threads>(parameters,
                                   [&](const Tile& tile) { run_tile(parameters, tile); });
  }

 private:
  static DEVICE StreamA stream_a(const Parameters& parameters, const Tile& tile) {
    const int rows = Config::grouped ? tile.row_end : parameters.epilogue.m;
    if constexpr (Config::windowed) {
      return {parameters.a, parameters.window, tile, rows};
    } else if constexpr (shifts_a) {
      return {parameters.a, tile.batch, tile.row, rows, tile.k_begin, parameters.readable[0]};
    } else {
      return {parameters.a, tile.batch, tile.row, rows, tile.k_begin};
    }
  }

  static DEVICE StreamB stream_b(const Parameters& parameters, const Tile& tile) {
    const int n = parameters.epilogue.n;
    if constexpr (shifts_b) {
      return {parameters.weights[0], tile.batch, tile.column, n, tile.k_begin,
              parameters.readable[1]};
    } else {
      const Matrix& b = StreamB::own_matrix() ? parameters.weights[1] : parameters.weights[0];
      return {b, tile.batch, tile.column, n, tile.k_begin};
    }
  }

  static DEVICE void run_tile(const Parameters& parameters, const Tile& tile) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    const uint32 warp = isa::thread_index() / 32;
    Atom atom(warp / warps_across * Config::warp_m, warp % warps_across * Config::warp_n);
    Streams streams{stream_a(parameters, tile),
                    stream_b(parameters, tile),
                    {parameters.scales, epilogue, tile},
                    tile.k_begin};
    isa::wait_for_previous_kernel();
    run_multistage<Config::stages>(atom, streams, isa::shared_memory(), tile.k_length, [] {});
    isa::let_next_kernel_start();
    if (isa::thread_index() == 0) parameters.record.write();
    if constexpr (Config::in_parts)
      FmaRedo<Atom>::run(atom, parameters.a, parameters.weights[0], epilogue, tile);

    auto& memory = *reinterpret_cast<EpilogueMemory*>(isa::shared_memory());
    if constexpr (TileVectors<Config>::needed) {
      memory.vectors.load(epilogue, tile, isa::thread_index(), +threads);
      isa::sync_block();
    }
    WarpEpilogue<Config, Atom>(atom, epilogue, nullptr, memory.staging[warp])
        .run(memory.vectors, tile);
  }
};

template <class Config>
using SimtGemm = MultistageGemm<Config, SimtAtom<Config>>;
template <class Config>
using MmaGemm = MultistageGemm<
    Config,
    Choose<Config::in_parts, PartsMmaAtom<Config>,
           Choose<is_complex<typename Config::A>, ComplexMmaAtom<Config>, MmaAtom<Config>>>>;

}  // namespace pycutlass
