// Arithmetic on two float16 or bfloat16 values in one register, the first in its low half.
#pragma once
#include "isa/cvt.cuh"
#include "isa/soft_pairs.cuh"

namespace pycutlass::isa {

// No result here is tied to an input. That costs a `mov`, for which the ptxas of CUDA 13.5
// serialises every wgmma that the result reaches.

// (word & mask) | bits, in one instruction. The compiler would spend two on two constants.
DEVICE uint32 mask_and_set(uint32 word, uint32 mask, uint32 bits) {
  uint32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

// a b + c, which must be exact in a float: the soft form would otherwise round twice.
template <class T>
DEVICE uint32 multiply_add_pairs(uint32 a, uint32 b, uint32 c) {
#if __CUDA_ARCH__ < 800
  if constexpr (is_same<T, bfloat16>) {
    return soft_multiply_add_pairs<T>(a, b, c);
  } else
#endif
  {
    uint32 sum;
    asm("fma.rn.%4x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c), "C"(PtxName<T>::text));
    return sum;
  }
}

// Two float8 values as float16, which holds them all.
template <class Float8>
DEVICE uint32 widen_pair(uint16 bytes) {
#if __CUDA_ARCH__ >= 890
  uint32 pair;
  asm("cvt.rn.f16x2.%2x2 %0, %1;" : "=r"(pair) : "h"(bytes), "C"(PtxName<Float8>::text));
  return pair;
#else
  const uint32 high = __byte_perm(bytes, 0, 0x1404);
  if constexpr (is_same<Float8, float8_e5m2>) return high;
  // Only NaN's magnitude carries into the sign's place, and it becomes the exponent's top bit.
  const uint32 magnitude = high & 0x7f007f00, is_nan = (magnitude + 0x01000100) & 0x80008000;
  const uint32 too_small = (high & 0x80008000) | (magnitude | is_nan) >> 1;
  return multiply_add_pairs<float16>(too_small, 0x5c005c00, 0x80008000);  // times 256
#endif
}

}  // namespace pycutlass::isa
