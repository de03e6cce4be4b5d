// The host twin of ptx/isa/tma.cuh.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

using machine::BoxOrigin;
using machine::tma_load_bytes;
using machine::tma_store_commit;

DEVICE void tma_prefetch_map(const TensorMap&) {}
DEVICE void tma_prefetch(const TensorMap& map, BoxOrigin, Eviction = Eviction::normal) {
  machine::tma_check_map(map);
}

DEVICE void tma_load(void* target, const TensorMap& map, BoxOrigin at, uint64* barrier,
                     Eviction = Eviction::normal) {
  machine::tma_load(target, map, at, barrier, 1u << cluster_rank());
}

DEVICE void tma_load_multicast(void* target, const TensorMap& map, BoxOrigin at, uint64* barrier,
                               uint16 ranks, Eviction = Eviction::normal) {
  machine::tma_load(target, map, at, barrier, ranks);
}

DEVICE void tma_load_pixels(void* target, const TensorMap& map, BoxOrigin at, uint16 x, uint16 y,
                            uint64* barrier) {
  machine::tma_load_pixels(target, map, at, x, y, barrier);
}

DEVICE void tma_store(const TensorMap& map, BoxOrigin at, const void* source,
                      Eviction = Eviction::normal) {
  machine::tma_store(map, at, source);
}

// There is one view of global memory here.
DEVICE void fence_async_global() {}
using machine::fence_async_proxy;

template <int pending>
DEVICE void tma_store_wait() {
  static_assert(pending >= 0);
  machine::tma_store_wait(pending);
}

}  // namespace pycutlass::isa
