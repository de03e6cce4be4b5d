// Values of any size from lane to lane.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass {

// That of the lane whose index differs from this one's by `mask`. The whole warp must call it.
template <class T>
DEVICE T shuffled(const T& value, int mask) {
  auto words = isa::bit_cast<Packed<uint32, sizeof(T) / 4>>(value);
#pragma unroll
  for (uint32& word : words.at) word = isa::shuffle_xor(word, mask);
  return isa::bit_cast<T>(words);
}

}  // namespace pycutlass
