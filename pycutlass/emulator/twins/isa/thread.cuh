// The host twin of ptx/isa/thread.cuh.
#pragma once
#include "builtins.h"
#include "isa/types.cuh"
#include "machine.h"

#define DEVICE inline
#define DEVICE_OUTLINED __attribute__((noinline))
#define CONSTEXPR constexpr

#define PYCUTLASS_KERNEL(name, Kernel)                                                           \
  static_assert(Kernel::threads * Kernel::blocks_per_sm <= 2048);                                \
  extern "C" __attribute__((visibility("default"))) const pycutlass::machine::KernelRecord name{ \
      [](const void* packed) { Kernel::run(*static_cast<const Kernel::Parameters*>(packed)); },  \
      sizeof(Kernel::Parameters), Kernel::threads};

namespace pycutlass::isa {

using machine::block_index;
using machine::cluster_rank;
using machine::elect_one;
using machine::grid_blocks;
using machine::shuffle_xor;
using machine::sm_index;
using machine::sync_block;
using machine::sync_cluster;
using machine::sync_warp;
using machine::thread_index;
using machine::warp_index;

DEVICE int lane_index() { return thread_index() % 32; }

template <int count>
DEVICE void sync_warps(int run) {
  machine::sync_warps(run, count);
}

template <int count>
DEVICE void sync_last_warps() {
  machine::sync_last_warps(count);
}

// A fiber has no register budget to move.
template <int count>
DEVICE void shrink_registers() {
  static_assert(count >= 24 && count <= 256 && count % 8 == 0);
}
template <int count>
DEVICE void grow_registers() {
  static_assert(count >= 24 && count <= 256 && count % 8 == 0);
}

// Kernels never overlap here.
DEVICE void wait_for_previous_kernel() {}
DEVICE void let_next_kernel_start() {}

}  // namespace pycutlass::isa
