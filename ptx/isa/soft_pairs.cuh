// isa/pairs.cuh's multiply-add by way of floats, for chips that lack it and for the emulator.
#pragma once
#include "isa/cvt.cuh"

namespace pycutlass::isa {

template <class T>
DEVICE uint32 soft_multiply_add_pairs(uint32 a, uint32 b, uint32 c) {
  const auto half = [&](int shift) {
    const auto value = [&](uint32 pair) { return widen(T{uint16(pair >> shift)}); };
    return fmaf(value(a), value(b), value(c));
  };
  return bit_cast<uint32>(narrow<T>(half(0), half(16)));
}

}  // namespace pycutlass::isa
