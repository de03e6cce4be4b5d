// What an epilogue's expression is made of, besides core/numeric.cuh. Integers wrap.
#pragma once
#include "core/code_scale.cuh"
#include "epilogue/activation.cuh"

namespace pycutlass {

template <class T>
using Wrapping = Choose<is_integer<T>, uint64, T>;

template <class T>
DEVICE T add(T a, T b) {
  return Wrapping<T>(a) + b;
}
template <class T>
DEVICE T multiply(T a, T b) {
  return Wrapping<T>(a) * b;
}
template <class T>
DEVICE T divide(T a, T b) {
  return a / b;
}
DEVICE float divide(float a, const CodeScale& b) { return b.divide(a); }
DEVICE int32 subtract_product(uint32 from, uint32 a, uint32 b) { return from - a * b; }

}  // namespace pycutlass
