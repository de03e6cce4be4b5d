// The wgmma family: persistent blocks whose warps each keep to one job.
//
// The first one or two warps are producers, which fill the ring. The next bring any block scales,
// and the rest of their warpgroup stages each tile's vectors. The other warpgroups multiply and
// store. They are one consumer that works on every tile (cooperative), or two that take tiles in
// turn, one storing while the other multiplies (ping-pong).
#pragma once
#include "atom/parts_wgmma.cuh"
#include "atom/sliced_mma.cuh"
#include "atom/weight_only_wgmma.cuh"
#include "atom/wgmma.cuh"
#include "epilogue/clear.cuh"
#include "epilogue/redo_by_fma.cuh"
#include "epilogue/warp_epilogue.cuh"
#include "mainloop/warp_specialized.cuh"
#include "schedule/grouped.cuh"
#include "schedule/persistent.cuh"

namespace pycutlass {

template <class Config>
struct WgmmaGemm {
  using Parameters = WarpSpecializedParameters;
  static constexpr int consumers = Config::consumers,
                       consumer_warps = 4 * Config::warpgroups / consumers;
  static constexpr int threads = 128 * (1 + Config::warpgroups);
  static constexpr int blocks_per_sm = Config::blocks_per_sm;
  static constexpr int cluster_blocks = Config::cluster_m * Config::cluster_n;
  static constexpr int producers = Config::producers;
  // A warp's copies each wait their turn among the wgmmas, so float8's many are shared out.
  static constexpr int scale_warps =
      StageScales<Config>::exist * (Config::converts_weights || producers > 1 ? 1 : 2);
  static constexpr int vector_threads = 128 - 32 * (producers + scale_warps);
  static constexpr bool moves_registers = Config::warpgroups > 1 && !Config::sliced;
  static constexpr int loading_registers = Config::warpgroups == 2 ? 40 : 32;
  static constexpr int multiplying_registers = Config::warpgroups == 2 ? 232 : 160;

  // A tile of fewer than 64 rows still multiplies 64. The extra ones read on into the ring and
  // are thrown away, which costs less than loading them.
  static constexpr int slab_side = Config::converts_weights ? Config::tile_n : Config::tile_m;
  static constexpr int slabs = ceil_div(slab_side, 16 * consumer_warps);
  using Atom =
      Choose<Config::sliced, SlicedMmaAtom<Config>,
             Choose<Config::converts_weights, WeightOnlyWgmmaAtom<Config, slabs>,
                    Choose<Config::in_parts, PartsWgmmaAtom<Config>, WgmmaAtom<Config, slabs>>>>;
  using Schedule =
      Choose<Config::grouped,
             GroupedSchedule<Config::tile_m, result_columns<Config>, Config::cluster_n>,
             PersistentSchedule<Config>>;
  using Stage = StageShape<Config>;
  using Vectors = TileVectors<Config>;

  struct Consumer {
    Vectors vectors;
    uint64 vectors_full, vectors_empty, turn;
  };
  static constexpr int storing_warps = consumers * least(+consumer_warps, slab_side / 16);
  static constexpr int stages = Config::stages;
  using Ring = TmaRing<Config, stages>;

  struct Memory {
    char ring[ceil_div(stages * (Stage::bytes + Stage::scale_bytes), 1024) * 1024];
    char staging[storing_warps][Config::staging_bytes];
    Choose<Config::sliced, SliceSums<Config>, NoSlices> slice_sums;
    Consumer consumer[consumers];
    RingBarriers<stages> barriers;
  };
  static_assert((!Config::grouped || Config::cluster_m == 1) &&
                (!Config::windowed || Config::cluster_n == 1));
  static_assert(sizeof(Memory) <= Config::shared_bytes);
  static_assert(Config::converts_weights || Config::tile_m >= 64 ||
                (consumers == 1 &&
                 Stage::block_bytes + sizeof(Memory) - sizeof(Memory::ring) >= 64 * 128));

  static DEVICE void run(const Parameters& parameters) {
    Memory& memory = *reinterpret_cast<Memory*>(isa::kept_shared_memory());
    const int warp = isa::warp_index();
    if (warp == 0 && isa::elect_one()) prefetch(parameters);
    if (warp == 1 && isa::elect_one()) init_barriers(memory);
    isa::sync_block();
    if constexpr (cluster_blocks > 1) isa::sync_cluster();
    // Each job waits for the kernel before at the last moment, but groups' tiles are needed at
    // once.
    if constexpr (Config::grouped) isa::wait_for_previous_kernel();

    if (warp < 4) {
      if constexpr (moves_registers) isa::shrink_registers<loading_registers>();
      if (warp == 0) {
        if (isa::elect_one())
          produce<producers == 1 ? Operands::both : Operands::b>(parameters, memory);
      } else if (warp < producers) {
        if (isa::elect_one()) produce<Operands::a>(parameters, memory);
      } else if (warp < producers + scale_warps) {
        produce_scales(parameters, memory);
      } else {
        if constexpr (Vectors::needed) stage_vectors(parameters, memory);
        if constexpr (Config::grouped) clear_unused_rows(parameters);
      }
    } else {
      if constexpr (moves_registers) isa::grow_registers<multiplying_registers>();
      multiply_and_store(parameters, memory, warp - 4);
    }
  }

 private:
  static DEVICE int rank() { return cluster_blocks > 1 ? isa::cluster_rank() : 0; }
  static DEVICE int vector_thread() { return isa::thread_index() + vector_threads - 128; }

  static DEVICE Schedule first_item(const Parameters& parameters) {
    if constexpr (Config::grouped) {
      return Schedule(parameters.groups);
    } else {
      return Schedule(parameters.raster, parameters.placement);
    }
  }

  // Calls `visit(schedule, consumer, parity)` for this block's work; `parity` counts that
  // consumer's tiles.
  template <class Visit>
  static DEVICE void for_each_item(const Parameters& parameters, Visit visit) {
    uint32 count = 0;
#pragma unroll 1
    for (Schedule at = first_item(parameters); at.has_work(); at.advance(), ++count) {
      visit(at, count % consumers, count / consumers % 2);
    }
  }

  static DEVICE typename Stage::StreamA stream_a(const Parameters& parameters, const Tile& tile) {
    if constexpr (Config::windowed) {
      return {parameters.a_maps.whole, parameters.window, tile, parameters.epilogue.m,
              parameters.raster.k};
    } else {
      // A group may end anywhere, so no edge map fits it, and its last tile reads on.
      const int rows = Config::grouped ? tile.row + Config::tile_m : parameters.epilogue.m;
      return {parameters.a_maps, parameters.a, tile.batch, tile.row, rows, rank(),
              Eviction::normal};
    }
  }
  static DEVICE typename Stage::StreamB stream_b(const Parameters& parameters, const Tile& tile) {
    // Beside a taller A, early eviction costs more than the room that it leaves is worth.
    const auto eviction =
        Config::tile_m <= 32 && parameters.b_is_read_once ? Eviction::first : Eviction::normal;
    const auto weight = [&](int index) -> typename Stage::WeightStream {
      return {parameters.weight_maps[index],
              parameters.weights[index],
              tile.batch,
              tile.column,
              parameters.epilogue.n,
              rank(),
              eviction};
    };
    if constexpr (Config::weights == 2) {
      return {weight(0), weight(1)};
    } else {
      return weight(0);
    }
  }

  // Asking for the first blocks early keeps memory busy while the kernel before this one ends, and
  // is safe even if that kernel writes them. An A of few rows is left out: it is soon in L2.
  static DEVICE void prefetch(const Parameters& parameters) {
    // The kernel before may still be listing the tiles.
    if constexpr (Config::grouped) return isa::tma_prefetch_map(parameters.weight_maps[0].whole);
    const Schedule first = first_item(parameters);
    if (!first.has_work()) return;
    const Tile tile = first.tile(rank());
    const auto a = stream_a(parameters, tile);
    const auto b = stream_b(parameters, tile);
    a.prefetch_map();
    b.prefetch_map();
#pragma unroll 1
    for (int k = 0; k < least(parameters.prefetch_k, tile.k_length); k += Stage::b_k) {
      b.prefetch(tile.k_begin + k);
      if (parameters.b_is_read_once) continue;
#pragma unroll
      for (int more = 0; more < Stage::b_k; more += Stage::block_k)
        a.prefetch(tile.k_begin + k + more);
    }
    if constexpr (Config::store_width >= StoreWidth::tma) isa::tma_prefetch_map(parameters.out_map);
  }

  static DEVICE void init_barriers(Memory& memory) {
    memory.barriers.init(producers + 32 * scale_warps, consumer_warps * Ring::arrivals_of_a_warp);
#pragma unroll
    for (Consumer& consumer : memory.consumer) {
      isa::mbarrier_init(&consumer.vectors_full, vector_threads);
      isa::mbarrier_init(&consumer.vectors_empty, 32 * consumer_warps);
      isa::mbarrier_init(&consumer.turn, consumer_warps);
    }
    isa::mbarrier_fence_init();
  }

  template <Operands operands>
  static DEVICE void produce(const Parameters& parameters, Memory& memory) {
    Ring ring(memory.ring, memory.barriers);
    for_each_item(parameters, [&](const Schedule& at, int, int) {
      const Tile tile = at.tile(rank());
      ring.template produce<operands>(stream_a(parameters, tile), stream_b(parameters, tile), tile);
    });
    if constexpr (operands == Operands::a) return;
    isa::wait_for_previous_kernel();  // even with no work, as the next kernel waits only for this
    parameters.record.write();
    // No sooner, or the next kernel's prefetches would compete with these loads.
    isa::let_next_kernel_start();
    if constexpr (cluster_blocks > 1) ring.wait_until_drained();
  }

  static DEVICE void produce_scales(const Parameters& parameters, Memory& memory) {
    Ring ring(memory.ring, memory.barriers);
    for_each_item(parameters, [&](const Schedule& at, int, int) {
      const Tile tile = at.tile(rank());
      ring.template produce_scales<32 * most(+scale_warps, 1)>(
          {parameters.scales, parameters.epilogue, tile}, tile);
    });
    isa::cp_async_wait_all();
  }

  static DEVICE void stage_vectors(const Parameters& parameters, Memory& memory) {
    for_each_item(parameters, [&](const Schedule& at, int owner, int parity) {
      const Tile tile = at.tile(rank());
      Consumer& consumer = memory.consumer[owner];
      isa::wait_for_previous_kernel();
      isa::mbarrier_wait(&consumer.vectors_empty, parity ^ 1);
      consumer.vectors.load(parameters.epilogue, tile, vector_thread(), +vector_threads);
      isa::mbarrier_arrive(&consumer.vectors_full);
    });
  }

  static DEVICE void clear_unused_rows(const Parameters& parameters) {
#pragma unroll 1
    for (Schedule at = first_item(parameters); at.has_work() || at.has_unused_tile();
         at.advance()) {
      if (at.has_unused_tile())
        clear_tile<Config>(parameters.epilogue, at.tile(rank()), vector_thread(), vector_threads);
    }
  }

  static DEVICE Atom atom_for(uint32 warp, Memory& memory) {
    if constexpr (Config::sliced) {
      return {int(warp), memory.slice_sums};
    } else {
      return {int(warp / 4 * slabs), int(warp % 4)};
    }
  }

  static DEVICE bool has_results(const Atom& atom) {
    return !Config::sliced || atom.first_column < Config::tile_n;
  }

  // The raster counts K in parts.
  static DEVICE void redo_by_fma(Atom& atom, const Parameters& parameters, Tile tile) {
    tile.k_begin /= float_parts;
    tile.k_length = least(tile.k_length / float_parts, parameters.epilogue.k - tile.k_begin);
    FmaRedo<Atom>::run(atom, parameters.a, parameters.weights[0], parameters.epilogue, tile);
  }

  static DEVICE void multiply_and_store(const Parameters& parameters, Memory& memory, uint32 warp) {
    const int own = warp / consumer_warps;
    Consumer& consumer = memory.consumer[own];
    Ring ring(memory.ring, memory.barriers);
    Atom atom = atom_for(warp % consumer_warps, memory);
    WarpEpilogue<Config, Atom, Config::spare_registers> epilogue(
        atom, parameters.epilogue, &parameters.out_map, memory.staging[warp % storing_warps]);
    for_each_item(parameters, [&](const Schedule& at, int owner, int parity) {
      const Tile tile = at.tile(rank());
      if (consumers > 1 && owner != own) return ring.skip(tile);
      // A barrier knows only its phase's parity, so a consumer must not look a lap ahead in the
      // ring.
      if constexpr (consumers > 1)
        isa::mbarrier_wait(&consumer.turn, own == 0 ? parity ^ 1 : parity);
      isa::wait_for_previous_kernel();
      ring.consume(
          atom, tile,
          [&] {
            epilogue.send_one_held();
            return epilogue.holds_any();
          },
          [&] {
            if (consumers > 1 && isa::lane_index() == 0)
              isa::mbarrier_arrive(&memory.consumer[consumers - 1 - own].turn);
          });
      if constexpr (Config::in_parts) redo_by_fma(atom, parameters, tile);
      if constexpr (Vectors::needed) isa::mbarrier_wait(&consumer.vectors_full, parity);
      if (has_results(atom)) epilogue.run(consumer.vectors, tile, at.is_surely_last());
      if constexpr (Vectors::needed) isa::mbarrier_arrive(&consumer.vectors_empty);
    });
    epilogue.finish();
  }
};

}  // namespace pycutlass
