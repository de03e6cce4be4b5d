// NumPy's functions, by its names and with its rules, for the epilogues that users write. Arguments
// have one type: bool, an integer, float or double. No two operations fuse, so that arithmetic
// rounds as NumPy's does.
#pragma once
#include "epilogue/operations.cuh"

namespace pycutlass::ufunc {

#define ONE(name, ...)    \
  template <class T>      \
  DEVICE auto name(T x) { \
    return __VA_ARGS__;   \
  }
#define TWO(name, ...)         \
  template <class T>           \
  DEVICE auto name(T x, T y) { \
    return __VA_ARGS__;        \
  }

// An epilogue repeats its functions for every accumulator, so all but the shortest are called.
#define CALLED(name, c_name)                                            \
  static DEVICE_OUTLINED float name(float x) { return ::c_name##f(x); } \
  static DEVICE_OUTLINED double name(double x) { return ::c_name(x); }
#define CALLED_WITH_TWO(name, c_name)                                               \
  static DEVICE_OUTLINED float name(float x, float y) { return ::c_name##f(x, y); } \
  static DEVICE_OUTLINED double name(double x, double y) { return ::c_name(x, y); }
#define INLINE_IN_FLOAT(name)                         \
  DEVICE float name(float x) { return ::name##f(x); } \
  static DEVICE_OUTLINED double name(double x) { return ::name(x); }
#define ROUNDING(name)                                \
  DEVICE float name(float x) { return ::name##f(x); } \
  DEVICE double name(double x) { return ::name(x); }  \
  ONE(name, x)

template <class T>
DEVICE bool is_negative(T x) {
  return x <= 0 && x != 0;
}  // nvcc warns of `x < 0` if T is unsigned

// clang-format off
INLINE_IN_FLOAT(sqrt) INLINE_IN_FLOAT(exp) INLINE_IN_FLOAT(exp2) INLINE_IN_FLOAT(log)
INLINE_IN_FLOAT(tanh) INLINE_IN_FLOAT(erf)
CALLED(cbrt, cbrt) CALLED(expm1, expm1) CALLED(log2, log2) CALLED(log10, log10) CALLED(log1p, log1p)
CALLED(sin, sin) CALLED(cos, cos) CALLED(tan, tan) CALLED(sinh, sinh) CALLED(cosh, cosh)
CALLED(arcsin, asin) CALLED(arccos, acos) CALLED(arctan, atan) CALLED(erfc, erfc)
CALLED(arcsinh, asinh) CALLED(arccosh, acosh) CALLED(arctanh, atanh)
CALLED_WITH_TWO(arctan2, atan2) CALLED_WITH_TWO(hypot, hypot) CALLED_WITH_TWO(fmod, fmod)
CALLED_WITH_TWO(any_power, pow)
ROUNDING(floor) ROUNDING(ceil) ROUNDING(trunc) ROUNDING(rint)

TWO(less, x < y) TWO(less_equal, x <= y) TWO(equal, x == y)
TWO(greater, x > y) TWO(greater_equal, x >= y) TWO(not_equal, x != y)
ONE(logical_not, !x) TWO(logical_and, x && y) TWO(logical_or, x || y) TWO(logical_xor, !x != !y)
ONE(invert, is_same<T, bool> ? T(!x) : T(~int64(x)))
TWO(bitwise_and, T(x & y)) TWO(bitwise_or, T(x | y)) TWO(bitwise_xor, T(x ^ y))
TWO(left_shift, T(uint64(y) < 8 * sizeof(T) ? uint64(x) << y : 0))
TWO(right_shift, T(int64(x) >> least<uint64>(y, 63)))

TWO(add, T(Wrapping<T>(x) + y)) TWO(subtract, T(Wrapping<T>(x) - y))
TWO(multiply, T(Wrapping<T>(x) * y)) TWO(divide, x / y)
DEVICE float multiply(float x, float y) { return __fmul_rn(x, y); }
DEVICE double multiply(double x, double y) { return __dmul_rn(x, y); }
ONE(positive, x) ONE(negative, T(-Wrapping<T>(x))) ONE(square, multiply(x, x))
ONE(absolute, is_negative(x) ? negative(x) : x)
DEVICE float absolute(float x) { return ::fabsf(x); }
DEVICE double absolute(double x) { return ::fabs(x); }
ONE(fabs, absolute(x))
DEVICE float copysign(float x, float y) { return ::copysignf(x, y); }
DEVICE double copysign(double x, double y) { return ::copysign(x, y); }
ONE(signbit, copysign(T(1), x) < 0)

ONE(isnan, x != x) ONE(isfinite, x - x == 0) ONE(isinf, !isnan(x) && !isfinite(x))
ONE(sign, isnan(x) ? x : T((x > 0) - is_negative(x)))
TWO(maximum, x > y || isnan(x) ? x : y) TWO(minimum, x < y || isnan(x) ? x : y)
TWO(fmax, most(x, y)) TWO(fmin, least(x, y))
DEVICE float fmax(float x, float y) { return ::fmaxf(x, y); }
DEVICE double fmax(double x, double y) { return ::fmax(x, y); }
DEVICE float fmin(float x, float y) { return ::fminf(x, y); }
DEVICE double fmin(double x, double y) { return ::fmin(x, y); }
TWO(logaddexp, x == y ? x + T(0.6931471805599453) : maximum(x, y) + log1p(exp(-absolute(x - y))))
TWO(heaviside, isnan(x) ? x : x == 0 ? y : T(x > 0))
ONE(expit, 1 / (1 + exp(-x)))
// clang-format on

// Integers that are divided by zero give zero.
TWO(fmod, T(y == 0 || int64(y) == -1 ? 0 : x % y))

template <class T>
DEVICE T truncated_quotient(T x, T y) {
  return y == 0 ? T(0) : int64(y) == -1 ? negative(x) : T(x / y);
}

template <class T>
DEVICE T reciprocal(T x) {
  if constexpr (is_float<T>) {
    return 1 / x;
  } else {
    return truncated_quotient(T(1), x);
  }
}

// It has the sign of y.
template <class T>
DEVICE T remainder(T x, T y) {
  const T left = fmod(x, y);
  if constexpr (is_float<T>) {
    if (left == 0) return copysign(T(0), y);
  }
  return left != 0 && is_negative(left) != is_negative(y) ? add(left, y) : left;
}

template <class T>
DEVICE T floor_divide(T x, T y) {
  const T left = fmod(x, y);
  const bool is_above = left != 0 && is_negative(left) != is_negative(y);
  if constexpr (is_float<T>) {
    const T whole = rint((x - left) / y - is_above);
    return y == 0 ? x / y : whole == 0 ? copysign(T(0), x / y) : whole;
  } else {
    return truncated_quotient(x, y) - is_above;
  }
}

// The exponent is a value and not code, so the commonest is picked out as it runs.
template <class T>
DEVICE T power(T x, T y) {
  if (y == 2) return square(x);
  if constexpr (is_float<T>) {
    return any_power(x, y);
  } else {
    T product = 1;
#pragma unroll 1
    for (int64 left = y; left > 0; left /= 2, x = square(x))
      product = left % 2 ? multiply(product, x) : product;
    return is_negative(y) ? 0 : product;
  }
}

template <class T>
DEVICE T where(bool condition, T x, T y) {
  return condition ? x : y;
}

// NumPy works a narrow float's operations out in float32, and rounds each.
template <class Narrow>
DEVICE float round_to(float x) {
  return isa::widen(isa::narrow<Narrow>(x, x).at[0]);
}

#undef ONE
#undef TWO
#undef CALLED
#undef CALLED_WITH_TWO
#undef INLINE_IN_FLOAT
#undef ROUNDING

}  // namespace pycutlass::ufunc
