// The arithmetic that mma.sync and wgmma share: a product over 32 bytes of K.
//
// Every element type is exact in a float, and so is a sum of 32 products of bytes.
#pragma once
#include <string.h>

#include "isa/soft_float.cuh"
#include "machine.h"
#include "plain_floats.h"

namespace pycutlass::machine {

constexpr int k_bytes = 32;

constexpr int size_of(Element type) {
  return type == Element::tf32 ? 4 : type == Element::f16 || type == Element::bf16 ? 2 : 1;
}
constexpr bool sums_to_integer(Element type) { return type == Element::s8 || type == Element::u8; }

template <class T>
struct WideningTable {
  float of[1 << 8 * sizeof(T)];
  WideningTable() {
    const PlainFloats floats;
    for (int bits = 0; bits < 1 << 8 * sizeof(T); ++bits) {
      of[bits] = isa::soft_widen(T{decltype(T::bits)(bits)});
    }
  }
};
inline const WideningTable<float8_e4m3fn> widened_e4m3;
inline const WideningTable<float8_e5m2> widened_e5m2;
inline const WideningTable<float16> widened_f16;

// Widens the elements in `bytes` bytes, and writes them `step` floats apart.
inline void widen(Element type, const void* source, int bytes, float* target, int step) {
  const auto each = [&]<class Stored>(Stored, auto convert) {
    for (int i = 0; i < bytes / int(sizeof(Stored)); ++i) {
      target[i * step] = convert(static_cast<const Stored*>(source)[i]);
    }
  };
  const auto as_float = [](uint32 bits) { return isa::bit_cast<float>(bits); };
  switch (type) {
    case Element::s8: return each(int8(), [](int8 value) { return value; });
    case Element::u8: return each(uint8(), [](uint8 value) { return value; });
    case Element::e4m3: return each(uint8(), [](uint8 bits) { return widened_e4m3.of[bits]; });
    case Element::e5m2: return each(uint8(), [](uint8 bits) { return widened_e5m2.of[bits]; });
    case Element::f16: return each(uint16(), [](uint16 bits) { return widened_f16.of[bits]; });
    case Element::bf16: return each(uint16(), [&](uint32 bits) { return as_float(bits << 16); });
    default: return each(uint32(), [&](uint32 bits) { return as_float(bits & 0xffffe000); });
  }
}

// Adds a 16 x 8 product to a warp's accumulators. a is [k][a_step] and b is [k][b_step]; lane l's
// four accumulators start at d[l] + first.
inline void multiply_16x8(Element type, const float* a, int a_step, const float* b, int b_step,
                          uint32* const* d, int first) {
  using Floats [[gnu::vector_size(16), gnu::aligned(4)]] = float;
  using Integers [[gnu::vector_size(16), gnu::aligned(4)]] = int32;
  const int depth = k_bytes / size_of(type);
  for (int group = 0; group < 8; ++group) {
    Floats upper_left = {}, upper_right = {}, lower_left = {}, lower_right = {};
    for (int k = 0; k < depth; ++k) {
      const Floats* columns = reinterpret_cast<const Floats*>(b + k * b_step);
      const float upper = a[k * a_step + group], lower = a[k * a_step + group + 8];
      upper_left += upper * columns[0];
      upper_right += upper * columns[1];
      lower_left += lower * columns[0];
      lower_right += lower * columns[1];
    }
    const Floats sums[4] = {__builtin_shuffle(upper_left, lower_left, Integers{0, 1, 4, 5}),
                            __builtin_shuffle(upper_left, lower_left, Integers{2, 3, 6, 7}),
                            __builtin_shuffle(upper_right, lower_right, Integers{0, 1, 4, 5}),
                            __builtin_shuffle(upper_right, lower_right, Integers{2, 3, 6, 7})};
    for (int pair = 0; pair < 4; ++pair) {
      uint32* mine = d[4 * group + pair] + first;
      if (sums_to_integer(type)) {
        *reinterpret_cast<Integers*>(mine) += __builtin_convertvector(sums[pair], Integers);
      } else {
        *reinterpret_cast<Floats*>(mine) += sums[pair];
      }
    }
  }
}

}  // namespace pycutlass::machine
