// A float32 as the exact sum of three bfloat16 parts, which tensor cores can multiply.
#pragma once
#include "core/numeric.cuh"
#include "isa/memory.cuh"

namespace pycutlass {

inline constexpr int float_parts = 3;
// Parts are 2^16 too large, so that they can hold the last bit of a subnormal. This undoes that.
inline constexpr float parts_product_scale = 0x1p-32f;

// The products of parts that matter, from the smallest up. The other three add up to under 2^-23
// of the whole, and to far less on average.
inline constexpr int parts_products = 6;
CONSTEXPR int part_of_a(int product) { return 0x001102 >> 4 * product & 3; }
CONSTEXPR int part_of_b(int product) { return 0x010120 >> 4 * product & 3; }

// Each word holds one part of two values.
struct PartPairs {
  uint32 at[float_parts];
};

// Those of a value from 2^61 up are not finite, as its
// products might overflow: see epilogue/redo_by_fma.cuh.
DEVICE PartPairs parts_of(float first, float second) {
  first = first * 0x1p67f * 0x1p-51f, second = second * 0x1p67f * 0x1p-51f;
  PartPairs parts;
#pragma unroll
  for (uint32& part : parts.at) {
    part = isa::bit_cast<uint32>(isa::narrow<bfloat16>(first, second));
    first -= isa::bit_cast<float>(part << 16), second -= isa::bit_cast<float>(part & 0xffff0000);
  }
  return parts;
}

}  // namespace pycutlass
