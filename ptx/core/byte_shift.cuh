// Sixteen bytes at any offset, cut from the two aligned chunks that hold them.
#pragma once
#include "isa/dp4a.cuh"

namespace pycutlass {

using Chunk = Packed<uint32, 4>;

// `skew` is below 16 and a multiple of `unit`.
template <int unit>
DEVICE Chunk shift_bytes(const Chunk& low, const Chunk& high, uint32 skew) {
  uint32 words[8];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = low.at[i], words[i + 4] = high.at[i];
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = unit <= 4 && skew & 4 ? words[i + 1] : words[i];
  const uint32 selector = 0x3210 + skew % 4 * 0x1111;
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    chunk.at[i] = unit < 4 ? isa::permute_bytes(words[i], words[i + 1], selector) : words[i];
  }
  return chunk;
}

}  // namespace pycutlass
