// The tensor memory accelerator: one thread moves a whole box. Loads read zeros past the tensor's
// edges, and stores write nothing there, but for the rest of a line's last 16 bytes.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

// A box's first element. Every map has these four dimensions; `along` is the contiguous one.
struct BoxOrigin {
  int along, line, inner_batch, outer_batch;
};

DEVICE void tma_prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Only a hint: it brings the box into L2, which stays coherent with later writes.
DEVICE void tma_prefetch(const TensorMap& map, BoxOrigin at, Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.4d.L2.global.L2::cache_hint [%0, {%1, %2, %3, %4}], %5;" ::"l"(
          &map),
      "r"(at.along), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch), "l"(uint64(eviction)));
}

// Counts the whole box's bytes on `barrier`, even where it hangs over an edge.
DEVICE void tma_load(void* target, const TensorMap& map, BoxOrigin at, uint64* barrier,
                     Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(target)),
      "l"(&map), "r"(at.along), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch),
      "r"(shared_address(barrier)), "l"(uint64(eviction))
      : "memory");
}

// The same, to the same target and barrier in each block whose bit is set in `ranks`.
DEVICE void tma_load_multicast(void* target, const TensorMap& map, BoxOrigin at, uint64* barrier,
                               uint16 ranks, Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(shared_address(target)),
      "l"(&map), "r"(at.along), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch),
      "r"(shared_address(barrier)), "h"(ranks), "l"(uint64(eviction))
      : "memory");
}

// With an im2col map. `at` is the channel, x, y and image of the first window's corner; the next
// lines are the windows after it, and each is read `x` and `y` from its corner.
DEVICE void tma_load_pixels(void* target, const TensorMap& map, BoxOrigin at, uint16 x, uint16 y,
                            uint64* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(shared_address(target)),
      "l"(&map), "r"(at.along), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch),
      "r"(shared_address(barrier)), "h"(x), "h"(y)
      : "memory");
}

// A plain run of bytes, with no tensor map. Both addresses and the length are multiples of 16.
DEVICE void tma_load_bytes(void* target, const void* source, int bytes, uint64* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

// Shows TMA the ordinary global stores that this thread has seen.
DEVICE void fence_async_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// Orders this thread's ordinary shared-memory loads and stores before those of TMA and wgmma.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void tma_store(const TensorMap& map, BoxOrigin at, const void* source,
                      Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint"
      " [%0, {%1, %2, %3, %4}], [%5], %6;" ::"l"(&map),
      "r"(at.along), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch),
      "r"(shared_address(source)), "l"(uint64(eviction))
      : "memory");
}

DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's newest `pending` groups have read their shared memory.
template <int pending>
DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

}  // namespace pycutlass::isa
