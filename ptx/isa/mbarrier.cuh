// Barriers in shared memory that count arrivals and bytes. A phase ends when both counts are met.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

DEVICE void mbarrier_init(uint64* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

// Shows new barriers to the copy engine and the cluster. A block or cluster barrier must follow.
DEVICE void mbarrier_fence_init() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void mbarrier_arrive(uint64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

// Arrives at the same barrier in the cluster's block of that rank.
DEVICE void mbarrier_arrive_at(uint64* barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_address(barrier)),
      "r"(rank)
      : "memory");
}

DEVICE void mbarrier_arrive_expecting(uint64* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Arrives once all of this thread's earlier cp.async copies have landed.
DEVICE void mbarrier_arrive_after_copies(uint64* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

// Waits for the phase of this parity to end. On a new barrier, parity 1 has ended already.
DEVICE void mbarrier_wait(uint64* barrier, int parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "  @!done bra retry; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// Whether `mbarrier_wait` would return at once. If so, this has the same effect.
DEVICE bool mbarrier_test(uint64* barrier, int parity) {
  uint32 done;
  asm volatile(
      "{ .reg .pred done;\n"
      "  mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;\n"
      "  selp.u32 %0, 1, 0, done; }"
      : "=r"(done)
      : "r"(shared_address(barrier)), "r"(parity)
      : "memory");
  return done;
}

}  // namespace pycutlass::isa
