// The host twin of ptx/isa/mbarrier.cuh.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

using machine::mbarrier_init;
using machine::mbarrier_test;
using machine::mbarrier_wait;

DEVICE void mbarrier_fence_init() { machine::fence_async_proxy(); }

DEVICE void mbarrier_arrive(uint64* barrier) {
  machine::mbarrier_arrive(barrier, cluster_rank(), 0);
}

DEVICE void mbarrier_arrive_at(uint64* barrier, int rank) {
  machine::mbarrier_arrive(barrier, rank, 0);
}

DEVICE void mbarrier_arrive_expecting(uint64* barrier, int bytes) {
  machine::mbarrier_arrive(barrier, cluster_rank(), bytes);
}

DEVICE void mbarrier_arrive_after_copies(uint64* barrier) { machine::cp_async_arrive(barrier); }

}  // namespace pycutlass::isa
