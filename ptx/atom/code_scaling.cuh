// From two codes to two values, (code - zero point) * scale, each rounded once to A's type.
//
// Integer codes are made unsigned, and become floats with no conversion instruction. In float16
// they are set into the last places of a power of two. bfloat16 has too few places for that, but
// its lowest eight bits count steadily through the subnormals, in steps of 2^-133. Zero then stays
// zero, so with no zero point one multiply-add both centres a code and scales it.
#pragma once
#include "core/numeric.cuh"
#include "isa/dp4a.cuh"
#include "isa/pairs.cuh"

namespace pycutlass {

// For one column, all through one block of K.
template <class Config>
class CodeScaling {
  using A = typename Config::A;
  using B = typename Config::B;
  static constexpr bool has_scale = Config::b_block_rows > 0;
  static constexpr bool uses_subnormals = is_integer<B> && is_same<A, bfloat16>;
  static constexpr bool takes_one_step = uses_subnormals && has_scale && !Config::has_zero_points;
  static constexpr int bias = is_same<B, int8> << (Config::weight_bits - 1);
  // No bfloat16 is as large as 2^133. This leaves room for scales up to 2^19.
  static constexpr int missing_exponent = takes_one_step ? 24 : uses_subnormals ? 6 : 0;

 public:
  // Every value is too small by this factor, which the accumulators make good.
  static constexpr float shortfall = 1 << missing_exponent;

  DEVICE void set(typename Config::Scale scale, typename Config::ZeroPoint zero_point) {
    if constexpr (has_scale) scale_ = twice(scale);
    const float centre = bias + float(zero_point);
#pragma unroll
    for (int high = 0; high < 2; ++high) {
      if constexpr (takes_one_step) {
        factors_[high] = multiply(scale_, power_of_two(133 - missing_exponent - 4 * high));
        offsets_[high] = multiply(scale_, constant(-bias / shortfall));
      } else {
        factors_[high] = power_of_two(uses_subnormals ? 127 - 4 * high : 0);
        const float offset = uses_subnormals ? centre / -shortfall : -centre - (high ? 64 : 1024);
        offsets_[high] = Config::has_zero_points ? twice(offset) : constant(offset);
      }
    }
  }

  // Of the lowest nibble of each half of the word, or of the one above it.
  DEVICE uint32 of_nibbles(uint32 word, bool high) const {
    const uint32 mask = 0x000f000f << 4 * high, base = power_of_two(high ? 6 : 10);
    return of_unsigned(uses_subnormals ? word & mask : isa::mask_and_set(word, mask, base), high);
  }

  DEVICE uint32 of_bytes(uint32 bytes) const {
    if constexpr (is_integer<B>) {
      const uint32 base = uses_subnormals ? 0 : power_of_two(10);
      return of_unsigned(isa::permute_bytes(bytes ^ bias * 0x101, base, 0x5150), false);
    } else if constexpr (is_same<A, float16>) {
      return scaled(isa::widen_pair<B>(bytes));
    } else {
      const auto halves = isa::bit_cast<Packed<float16, 2>>(isa::widen_pair<B>(bytes));
      return scaled(isa::bit_cast<uint32>(
          isa::narrow<A>(isa::widen(halves.at[0]), isa::widen(halves.at[1]))));
    }
  }

 private:
  static CONSTEXPR uint32 power_of_two(int exponent) {
    using Format = isa::NarrowFormat<A>;
    return (uint32(Format::bias + exponent) << Format::mantissa) * 0x10001;
  }
  // The compiler works this out, which it cannot do with an instruction of ours.
  static DEVICE uint32 constant(float value) { return isa::soft_narrow<A>(value).bits * 0x10001u; }

  template <class T>
  static DEVICE uint32 twice(T value) {
    if constexpr (is_same<T, A>) {
      return isa::permute_bytes(value.bits, 0, 0x1010);
    } else {
      return isa::bit_cast<uint32>(isa::narrow<A>(widen_to<float>(value), widen_to<float>(value)));
    }
  }

  static DEVICE uint32 multiply(uint32 a, uint32 b) {
    return isa::multiply_add_pairs<A>(a, b, 0x80008000);
  }
  DEVICE uint32 scaled(uint32 pair) const {
    return has_scale && !takes_one_step ? multiply(pair, scale_) : pair;
  }
  DEVICE uint32 of_unsigned(uint32 pair, bool high) const {
    return scaled(isa::multiply_add_pairs<A>(pair, factors_[high], offsets_[high]));
  }

  uint32 scale_, factors_[2], offsets_[2];
};

}  // namespace pycutlass
