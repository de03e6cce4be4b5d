// TMA, and the mbarriers that it reports to.
#pragma once
#include "isa/cp_async.cuh"
#include "isa/mbarrier.cuh"
#include "isa/tma.cuh"
#include "probes/probe.cuh"

namespace pycutlass {

// A new barrier for one load to report to. The whole block must call it.
DEVICE uint64* barrier_at(char* address) {
  uint64* barrier = reinterpret_cast<uint64*>(address);
  if (isa::thread_index() == 0) {
    isa::mbarrier_init(barrier, 1);
    isa::mbarrier_fence_init();
  }
  isa::sync_block();
  return barrier;
}

// Loads the box at `origin` and shows it as it lies in shared memory. In a cluster, each block
// loads the next `share_lines` lines for all.
template <class Config>
struct TmaLoad {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    char* box = isa::shared_memory();
    const int bytes = parameters.output_bytes;
    uint64* landed = barrier_at(box + bytes);
    if constexpr (Config::blocks > 1) isa::sync_cluster();

    if (isa::warp_index() == 0 && isa::elect_one()) {
      const int32* origin = parameters.origin;
      isa::BoxOrigin at{origin[0], origin[1], origin[2], origin[3]};
      isa::tma_prefetch_map(parameters.map);
      if constexpr (!Config::by_pixels) isa::tma_prefetch(parameters.map, at);
      isa::mbarrier_arrive_expecting(landed, bytes);
      if constexpr (Config::by_pixels) {
        isa::tma_load_pixels(box, parameters.map, at, Config::tap_x, Config::tap_y, landed);
      } else if constexpr (Config::blocks > 1) {
        at.line += isa::cluster_rank() * Config::share_lines;
        isa::tma_load_multicast(box + isa::cluster_rank() * bytes / Config::blocks, parameters.map,
                                at, landed, (1 << Config::blocks) - 1);
      } else {
        isa::tma_load(box, parameters.map, at, landed);
      }
    }
    isa::mbarrier_wait(landed, 0);
    copy_from_shared(output, box, bytes);
    if constexpr (Config::blocks > 1) {
      isa::sync_block();
      isa::sync_cluster();
    }
  }
};

// Loads the input as a plain run of bytes.
template <class Config>
struct TmaLoadBytes {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    char* copy = isa::shared_memory();
    const int bytes = parameters.input_bytes;
    uint64* landed = barrier_at(copy + bytes);
    if (isa::thread_index() == 0) {
      isa::mbarrier_arrive_expecting(landed, bytes);
      isa::fence_async_global();
      isa::tma_load_bytes(copy, parameters.input, bytes, landed);
    }
    isa::mbarrier_wait(landed, 0);
    copy_from_shared(output, copy, bytes);
  }
};

// The input is a swizzled box. The map's outermost dimension runs over the blocks' outputs.
template <class Config>
struct TmaStore {
  static DEVICE void run(const ProbeParameters& parameters, char*) {
    copy_to_shared(isa::shared_memory(), parameters.input, parameters.input_bytes);
    isa::fence_async_proxy();
    isa::sync_block();
    if (isa::thread_index() != 0) return;
    const int32* origin = parameters.origin;
    isa::tma_store(parameters.map, {origin[0], origin[1], origin[2], isa::block_index()},
                   isa::shared_memory());
    isa::tma_store_commit();
    isa::tma_store_wait<0>();
  }
};

// Each thread copies a word, and reads another's with only the barrier to order the two.
template <class Config>
struct MbarrierAfterCopies {
  struct Memory {
    uint32 words[probe_threads];
    uint64 full;
  };

  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    Memory& memory = *reinterpret_cast<Memory*>(isa::shared_memory());
    const int thread = isa::thread_index();
    if (thread == 0) isa::mbarrier_init(&memory.full, probe_threads);
    isa::sync_block();
    isa::cp_async<4, isa::Cache::all>(&memory.words[thread], parameters.input + 4 * thread);
    isa::mbarrier_arrive_after_copies(&memory.full);
    isa::mbarrier_wait(&memory.full, 0);
    write_item(output, thread, isa::load_shared<uint32>(&memory.words[probe_threads - 1 - thread]));
  }
};

// Warp 0 hands the input to warp 1 through one slot of 32 words, a phase for each load. The slot
// is refilled only once the readers of both blocks of the cluster are done.
template <class Config>
struct MbarrierRelay {
  struct Memory {
    uint32 slot[32];
    uint64 full, empty;
  };

  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    Memory& memory = *reinterpret_cast<Memory*>(isa::shared_memory());
    if (isa::thread_index() == 0) {
      isa::mbarrier_init(&memory.full, 32);
      isa::mbarrier_init(&memory.empty, 2 * 32);
      isa::mbarrier_fence_init();
    }
    isa::sync_block();
    isa::sync_cluster();

    const int warp = isa::warp_index(), lane = isa::lane_index();
    const int loads = parameters.input_bytes / sizeof(memory.slot);
    for (int load = 0; load < loads; ++load) {
      if (warp == 0) {
        isa::mbarrier_wait(&memory.empty, (load + 1) % 2);
        isa::store_shared(&memory.slot[lane],
                          read_item<uint32>(parameters.input, 32 * load + lane));
        isa::mbarrier_arrive(&memory.full);
      } else if (warp == 1) {
        isa::mbarrier_wait(&memory.full, load % 2);
        // This phase has ended, and the next cannot have.
        if (isa::mbarrier_test(&memory.full, load % 2) &&
            !isa::mbarrier_test(&memory.full, (load + 1) % 2)) {
          write_item(output, 32 * load + lane, isa::load_shared<uint32>(&memory.slot[lane]));
        }
        for (int rank = 0; rank < 2; ++rank) isa::mbarrier_arrive_at(&memory.empty, rank);
      }
    }
    // A block must outlive its neighbour's last arrival.
    if (warp == 0) isa::mbarrier_wait(&memory.empty, (loads + 1) % 2);
  }
};

}  // namespace pycutlass
