// Conversions, and the special-function unit. Everything rounds to nearest, ties to even.
#pragma once
#include "isa/ptx_name.cuh"
#include "isa/soft_float.cuh"

namespace pycutlass::isa {

template <class T>
DEVICE float widen(T value) {
  float wide;
  if constexpr (is_same<T, float16>) {
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  } else if constexpr (is_same<T, bfloat16>) {
    wide = bit_cast<float>(uint32(value.bits) << 16);
  } else {
    wide = soft_widen(value);
  }
  return wide;
}

// Two floats to a narrow float type. float8 saturates.
template <class T>
DEVICE Packed<T, 2> narrow(float first, float second) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 2) {
    uint32 pair;
    asm("cvt.rn.%3x2.f32 %0, %1, %2;"
        : "=r"(pair)
        : "f"(second), "f"(first), "C"(PtxName<T>::text));
    return bit_cast<Packed<T, 2>>(pair);
  }
#endif
#if __CUDA_ARCH__ >= 890
  if constexpr (sizeof(T) == 1) {
    uint16 pair;
    asm("cvt.rn.satfinite.%3x2.f32 %0, %1, %2;"
        : "=h"(pair)
        : "f"(second), "f"(first), "C"(PtxName<T>::text));
    return bit_cast<Packed<T, 2>>(pair);
  }
#endif
  return {soft_narrow<T>(first), soft_narrow<T>(second)};
}

// Both saturate, and turn NaN into 0.
DEVICE int32 round_to_int32(float value) { return __float2int_rn(value); }
DEVICE int64 round_to_int64(double value) { return value == value ? __double2ll_rn(value) : 0; }

// Two floats to int8 or uint8, likewise. On Hopper all of this is one machine instruction.
template <class T>
DEVICE Packed<T, 2> round_to_bytes(float first, float second) {
  uint32 pair;
  asm("cvt.pack.sat.%3.s32.b32 %0, %1, %2, 0;"
      : "=r"(pair)
      : "r"(round_to_int32(second)), "r"(round_to_int32(first)), "C"(PtxName<T>::text));
  return bit_cast<Packed<T, 2>>(uint16(pair));
}

// Within a few units in the last place. The quotient is 0 when the divisor is above 2^126.
DEVICE float fast_exp(float x) { return __expf(x); }
DEVICE float fast_divide(float x, float y) { return __fdividef(x, y); }

// Likewise, and 0 in place of a subnormal.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace pycutlass::isa
