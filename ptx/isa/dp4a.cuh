// Arithmetic on the four bytes of a word.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass::isa {

// sum + the dot product of a's four bytes and b's, each int8 or uint8. It wraps.
template <class A, class B>
DEVICE int32 dp4a(uint32 a, uint32 b, int32 sum) {
  if constexpr (is_same<A, int8> && is_same<B, int8>) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else if constexpr (is_same<A, int8>) {
    asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else if constexpr (is_same<B, int8>) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else {
    asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  }
  return sum;
}

// Each hex digit of `selector` picks one of the eight bytes of high:low.
DEVICE uint32 permute_bytes(uint32 low, uint32 high, uint32 selector) {
  return __byte_perm(low, high, selector);
}

}  // namespace pycutlass::isa
