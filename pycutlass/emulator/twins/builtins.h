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
float expf(float) noexcept;
float exp2f(float) noexcept;
float tanhf(float) noexcept;
float fabsf(float) noexcept;
float fmaf(float, float, float) noexcept;
float sqrtf(float) noexcept;
double erf(double) noexcept;
double exp(double) noexcept;
double tanh(double) noexcept;
double fma(double, double, double) noexcept;
}
#pragma GCC visibility pop

// Without these, a float would be computed as a double and rounded twice.
inline float exp(float x) { return expf(x); }
inline float tanh(float x) { return tanhf(x); }
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
