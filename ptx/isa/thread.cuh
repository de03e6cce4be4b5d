// Where a thread is, how it meets the others, and how a kernel gets its entry point.
#pragma once
#include "isa/types.cuh"

#define DEVICE __device__ __forceinline__
#define DEVICE_OUTLINED __device__ __noinline__
#define CONSTEXPR __host__ __device__ constexpr

// Grids and blocks have one dimension; the schedule gives them their shape.
#define PYCUTLASS_KERNEL(name, Kernel)                                                 \
  extern "C" __global__ void __launch_bounds__(Kernel::threads, Kernel::blocks_per_sm) \
      name(const __grid_constant__ Kernel::Parameters parameters) {                    \
    Kernel::run(parameters);                                                           \
  }

namespace pycutlass::isa {

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE int grid_blocks() { return gridDim.x; }

// The shuffle tells the compiler that all lanes agree, which frees the uniform registers.
DEVICE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
DEVICE int lane_index() { return threadIdx.x % 32; }

DEVICE int sm_index() {
  int sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  return sm;
}

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }

// Warps `count * run` and the next, which meet at that run's own barrier. Run 0's is sync_block's.
template <int count>
DEVICE void sync_warps(int run) {
  sync_warp();
  if constexpr (count > 1) asm volatile("bar.sync %0, %1;" ::"r"(run), "n"(32 * count) : "memory");
}

// The block's last `count` warps, which meet at a barrier that no run has.
template <int count>
DEVICE void sync_last_warps() {
  sync_warp();
  asm volatile("bar.sync 15, %0;" ::"n"(32 * count) : "memory");
}

DEVICE uint32 shuffle_xor(uint32 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// True in the same one lane every time. The whole warp must call it.
DEVICE bool elect_one() {
  uint32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Move registers between warpgroups. All four warps must call.
template <int count>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

// Programmatic dependent launch: a kernel may start while the one before it still runs, and must
// not touch global memory until this returns.
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                   : "memory");
}

}  // namespace pycutlass::isa
