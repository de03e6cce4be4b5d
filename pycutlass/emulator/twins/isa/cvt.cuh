// The host twin of ptx/isa/cvt.cuh.
#pragma once
#include "isa/soft_float.cuh"

namespace pycutlass::isa {

template <class T>
DEVICE float widen(T value) {
  if constexpr (is_same<T, bfloat16>) {
    return bit_cast<float>(uint32(value.bits) << 16);
  } else {
    return soft_widen(value);
  }
}

template <class T>
DEVICE Packed<T, 2> narrow(float first, float second) {
  return {soft_narrow<T>(first), soft_narrow<T>(second)};
}

using machine::round_to_int32;
using machine::round_to_int64;

template <class T>
DEVICE Packed<T, 2> round_to_bytes(float first, float second) {
  const auto saturated = [](int32 value) {
    constexpr int32 low = is_same<T, int8> ? -128 : 0, high = low + 255;
    return T(value < low ? low : value > high ? high : value);
  };
  return {saturated(round_to_int32(first)), saturated(round_to_int32(second))};
}

DEVICE float fast_exp(float x) { return expf(x); }
DEVICE float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

// The hardware multiplies by the reciprocal, and flushes a subnormal one to zero.
DEVICE float fast_divide(float x, float y) {
  return __builtin_fabsf(y) > 0x1p126f ? x * __builtin_copysignf(0, y) : x / y;
}

}  // namespace pycutlass::isa
