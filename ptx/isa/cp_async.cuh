// Asynchronous copies from global to shared memory. Below sm_80 they complete at once.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

// `all` keeps the line in L1 too. `global` keeps it in L2 alone, and needs 16 bytes.
enum class Cache { all, global };

template <int bytes, Cache cache>
inline constexpr bool is_copy_form =
    bytes == 16 || (cache == Cache::all && (bytes == 4 || bytes == 8));

// Leaves the target as it is unless `wanted`.
template <int bytes, Cache cache>
DEVICE void cp_async_if(void* target, const void* source, bool wanted) {
  static_assert(is_copy_form<bytes, cache>);
#if __CUDA_ARCH__ >= 800
  if constexpr (cache == Cache::global) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0;"
        "  @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(shared_address(target)),
        "l"(source), "r"(int(wanted)));
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0;"
        "  @p cp.async.ca.shared.global [%0], [%1], %3; }" ::"r"(shared_address(target)),
        "l"(source), "r"(int(wanted)), "n"(bytes));
  }
#else
  if (wanted) store_shared(target, load_global<Bits<bytes> >(source));
#endif
}

template <int bytes, Cache cache>
DEVICE void cp_async(void* target, const void* source) {
  cp_async_if<bytes, cache>(target, source, true);
}

// Reads only the first `valid` bytes, from 0 to `bytes`, and writes zeros for the rest.
template <int bytes, Cache cache>
DEVICE void cp_async_zero_fill(void* target, const void* source, int valid) {
  static_assert(is_copy_form<bytes, cache>);
#if __CUDA_ARCH__ >= 800
  if constexpr (cache == Cache::global) {
    asm volatile(
        "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
        "l"(source), "r"(valid));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(target)),
                 "l"(source), "r"(valid), "n"(bytes));
  }
#else
  if (valid == bytes) return cp_async<bytes, cache>(target, source);
#pragma unroll 1
  for (int i = 0; i < bytes; ++i) {
    const uint8 byte = i < valid ? load_global<uint8>(static_cast<const char*>(source) + i) : 0;
    store_shared(static_cast<char*>(target) + i, byte);
  }
#endif
}

// Closes a group of this thread's copies. An empty group counts too.
DEVICE void cp_async_commit_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's newest `pending` groups.
template <int pending>
DEVICE void cp_async_wait_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

// Waits for every copy of this thread, committed or not.
DEVICE void cp_async_wait_all() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace pycutlass::isa
