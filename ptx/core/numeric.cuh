// Small arithmetic, and conversion between element types.
#pragma once
#include "core/complex.cuh"
#include "isa/cvt.cuh"

namespace pycutlass {

template <class T>
CONSTEXPR T least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
CONSTEXPR T most(T a, T b) {
  return a < b ? b : a;
}
// NaN passes through.
template <class T>
CONSTEXPR T clamp(T value, T low, T high) {
  return least(most(value, low), high);
}
CONSTEXPR int ceil_div(int a, int b) { return (uint32(a) + b - 1) / b; }
CONSTEXPR int power_of_two_within(int limit) {
  return limit < 2 ? 1 : 2 * power_of_two_within(limit / 2);
}

DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
DEVICE int64 multiply_add(int64 a, int64 b, int64 c) { return uint64(a) * b + c; }
DEVICE int32 multiply_add(int32 a, int32 b, int32 c) { return uint32(a) * b + c; }

template <class T>
inline constexpr bool is_narrow_float = is_float8<T> || is_one_of<T, float16, bfloat16>;

template <class T>
struct RealSum {
  using Sum = Choose<is_integer<T>, int32, Choose<is_same<T, double>, double, float>>;
};
template <class T>
using AccumulatorOf = typename Choose<is_complex<T>, T, RealSum<T>>::Sum;

template <class Wide, class T>
DEVICE Wide widen_to(T value) {
  if constexpr (is_narrow_float<T>) {
    return Wide(isa::widen(value));
  } else {
    return Wide(value);
  }
}

// Rounds to nearest with ties to even, adds the zero point, and saturates the sum.
template <class Out, class Math>
DEVICE Out saturate(Math value, Math zero_point) {
  using Whole = Choose<is_same<Math, float> && sizeof(Out) == 1, int32, int64>;
  constexpr Whole high = is_same<Out, uint8> ? 255 : (int64(1) << (8 * sizeof(Out) - 1)) - 1;
  constexpr Whole low = is_same<Out, uint8> ? 0 : -high - 1;
  Whole rounded;
  if constexpr (is_same<Math, float>) {
    rounded = isa::round_to_int32(value);
  } else if constexpr (is_same<Math, double>) {
    rounded = isa::round_to_int64(value);
  } else {
    rounded = value;
  }
  const Whole zero = Whole(zero_point);
  return Out(clamp(rounded, low - zero, high - zero) + zero);
}

// Results convert in pairs because the narrow types have one instruction for two.
template <class Out, class Math>
DEVICE Packed<Out, 2> convert_pair(Math first, Math second) {
  if constexpr (is_one_of<Out, int8, uint8> && is_same<Math, float>) {
    return isa::round_to_bytes<Out>(first, second);
  } else if constexpr (is_integer<Out>) {
    return {saturate<Out>(first, Math(0)), saturate<Out>(second, Math(0))};
  } else if constexpr (is_narrow_float<Out>) {
    return isa::narrow<Out>(float(first), float(second));
  } else {
    return {Out(first), Out(second)};
  }
}

}  // namespace pycutlass
