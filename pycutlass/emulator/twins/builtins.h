// What nvcc declares in every file. <cmath> alone would take longer to parse than most kernels.
#pragma once
#include <stddef.h>

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

#pragma GCC visibility push(default)
extern "C" {
#define ONE(name)                \
  float name##f(float) noexcept; \
  double name(double) noexcept;
#define TWO(name)                       \
  float name##f(float, float) noexcept; \
  double name(double, double) noexcept;
// clang-format off
ONE(sqrt) ONE(cbrt) ONE(exp) ONE(exp2) ONE(expm1) ONE(log) ONE(log2) ONE(log10) ONE(log1p)
ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(erf) ONE(erfc) ONE(fabs)
ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)
ONE(floor) ONE(ceil) ONE(trunc) ONE(rint)
TWO(atan2) TWO(hypot) TWO(fmod) TWO(pow) TWO(copysign) TWO(fmax) TWO(fmin)
#undef ONE
#undef TWO
float fmaf(float, float, float) noexcept;
// clang-format on
double fma(double, double, double) noexcept;
}
#pragma GCC visibility pop

// Without these, a float would be computed as a double and rounded twice.
inline float exp(float x) { return expf(x); }
inline float tanh(float x) { return tanhf(x); }
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }

inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
