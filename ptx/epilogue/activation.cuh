// The activations, as PyTorch defines them. NaN passes through each.
#pragma once
#include "core/numeric.cuh"

namespace pycutlass {

enum class Activation { none, relu, leaky_relu, gelu, gelu_tanh, silu, sigmoid, tanh, hardswish };

// x * sigmoid(gate)
DEVICE float gated(float x, float gate) { return isa::fast_divide(x, 1 + isa::fast_exp(-gate)); }

// The normal distribution's tail is two to the power of a polynomial, which takes half of erff's
// instructions. `python -m calibration.gelu` fits the terms, and prints their error: 1e-7 of |x|.
DEVICE float gelu(float x) {
  constexpr float terms[] = {-2.77229719e-06f, 3.8623486e-05f, -0.00018255967f,
                             -0.000145842772f, 0.00707543781f, -0.0525050052f,
                             -0.459204912f,    -1.15110576f,   -1.0f};
  const float size = fabsf(x);
  float power = terms[0];
#pragma unroll
  for (int i = 1; i < sizeof(terms) / sizeof(float); ++i) power = fmaf(power, size, terms[i]);
  return fmaf(size, 0.5f - isa::fast_exp2(power), 0.5f * x);
}

DEVICE float hyperbolic_tangent(float x) { return tanhf(x); }

// These are long, and an epilogue repeats its activation for every accumulator.
static DEVICE_OUTLINED double gated(double x, double gate) { return x / (1 + exp(-gate)); }
static DEVICE_OUTLINED double gelu(double x) { return 0.5 * x * (1 + erf(0.7071067811865476 * x)); }
static DEVICE_OUTLINED double hyperbolic_tangent(double x) { return tanh(x); }

template <Activation activation, class T>
DEVICE T activate(T x) {
  if constexpr (activation == Activation::none) {
    return x;
  } else if constexpr (activation == Activation::relu) {
    return most(x, T(0));
  } else if constexpr (activation == Activation::leaky_relu) {
    return x < 0 ? T(0.01) * x : x;
  } else if constexpr (activation == Activation::gelu) {
    return gelu(x);
  } else if constexpr (activation == Activation::gelu_tanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    return gated(x, T(1.5957691216057308) * x * multiply_add(T(0.044715) * x, x, T(1)));
  } else if constexpr (activation == Activation::silu) {
    return gated(x, x);
  } else if constexpr (activation == Activation::sigmoid) {
    return gated(T(1), x);
  } else if constexpr (activation == Activation::tanh) {
    return hyperbolic_tangent(x);
  } else {
    return x * (clamp(x + 3, T(0), T(6)) * T(1.0 / 6));
  }
}

}  // namespace pycutlass
