// The host twin of ptx/isa/cp_async.cuh.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

enum class Cache { all, global };

template <int bytes, Cache cache>
inline constexpr bool is_copy_form =
    bytes == 16 || (cache == Cache::all && (bytes == 4 || bytes == 8));

template <int bytes, Cache cache>
DEVICE void cp_async_zero_fill(void* target, const void* source, int valid) {
  static_assert(is_copy_form<bytes, cache>);
  machine::cp_async(target, source, bytes, valid);
}

template <int bytes, Cache cache>
DEVICE void cp_async_if(void* target, const void* source, bool wanted) {
  static_assert(is_copy_form<bytes, cache>);
  if (wanted) machine::cp_async(target, source, bytes, bytes);
}

template <int bytes, Cache cache>
DEVICE void cp_async(void* target, const void* source) {
  cp_async_if<bytes, cache>(target, source, true);
}

DEVICE void cp_async_commit_group() { machine::cp_async_commit(); }

template <int pending>
DEVICE void cp_async_wait_group() {
  static_assert(pending >= 0);
  machine::cp_async_wait(pending);
}

DEVICE void cp_async_wait_all() {
  machine::cp_async_commit();
  machine::cp_async_wait(0);
}

}  // namespace pycutlass::isa
