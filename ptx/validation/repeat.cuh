// Fills memory with copies of a pattern, which spares the host from sending them all.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass {

template <class Config>
struct Repeat {
  using Chunk = Packed<uint32, 4>;
  struct Parameters {
    Chunk* memory;  // starts with the pattern
    int64 pattern_chunks, chunks;
  };
  static constexpr int threads = Config::threads, blocks_per_sm = 1;

  static DEVICE void run(const Parameters& parameters) {
    const int64 own = int64(isa::block_index()) * threads + isa::thread_index();
    const int64 period = parameters.pattern_chunks;
    isa::wait_for_previous_kernel();
    if (own >= period) return;
    const Chunk chunk = isa::load_global<Chunk>(parameters.memory + own);
    for (int64 copy = own + period; copy < parameters.chunks; copy += period) {
      isa::store_global(parameters.memory + copy, chunk);
    }
  }
};

}  // namespace pycutlass
