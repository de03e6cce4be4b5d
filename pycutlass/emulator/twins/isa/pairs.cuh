// The host twin of ptx/isa/pairs.cuh.
#pragma once
#include "isa/soft_pairs.cuh"

namespace pycutlass::isa {

DEVICE uint32 mask_and_set(uint32 word, uint32 mask, uint32 bits) { return (word & mask) | bits; }

template <class T>
DEVICE uint32 multiply_add_pairs(uint32 a, uint32 b, uint32 c) {
  return soft_multiply_add_pairs<T>(a, b, c);
}

template <class Float8>
DEVICE uint32 widen_pair(uint16 bytes) {
  const float first = widen(Float8{uint8(bytes)}), second = widen(Float8{uint8(bytes >> 8)});
  return bit_cast<uint32>(narrow<float16>(first, second));
}

}  // namespace pycutlass::isa
