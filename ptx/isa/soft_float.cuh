// Narrow floats in plain arithmetic, for chips that lack the conversion and for the emulator.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

template <class T>
struct NarrowFormat {
  static constexpr int bits = 8 * sizeof(T);
  static constexpr int mantissa = is_same<T, float16>         ? 10
                                  : is_same<T, bfloat16>      ? 7
                                  : is_same<T, float8_e4m3fn> ? 3
                                                              : 2;
  static constexpr int bias = (1 << (bits - mantissa - 2)) - 1;
  static constexpr uint32 nan = (1u << (bits - 1)) - 1;
  // e4m3 has no infinity: only its all-ones pattern is special.
  static constexpr uint32 first_special =
      is_same<T, float8_e4m3fn> ? nan : nan >> mantissa << mantissa;
  // As in hardware, float8 saturates and the 16-bit types overflow to infinity.
  static constexpr uint32 overflow = is_float8<T> ? first_special - 1 : first_special;
};

template <class T>
DEVICE float soft_widen(T value) {
  using Format = NarrowFormat<T>;
  const uint32 magnitude = value.bits & Format::nan;
  const float rebias = bit_cast<float>(uint32(254 - Format::bias) << 23);
  uint32 wide = bit_cast<uint32>(bit_cast<float>(magnitude << (23 - Format::mantissa)) * rebias);
  if (magnitude == Format::first_special) wide = 0x7f800000;
  if (magnitude > Format::first_special || magnitude == Format::nan) wide = 0x7fc00000;
  return bit_cast<float>(wide | uint32(value.bits) >> (Format::bits - 1) << 31);
}

// To nearest, ties to even.
template <class T>
DEVICE T soft_narrow(float value) {
  using Format = NarrowFormat<T>;
  constexpr int dropped = 23 - Format::mantissa;
  constexpr uint32 rebias = uint32(127 - Format::bias) << 23;
  const uint32 wide = bit_cast<uint32>(value) & 0x7fffffff;
  uint32 narrow = (wide - rebias + (1 << (dropped - 1)) - 1 + (wide >> dropped & 1)) >> dropped;
  if (wide < rebias + (1 << 23)) {
    // Adding this float pushes a subnormal's digits to the bottom, and rounds them on the way.
    constexpr uint32 pusher = rebias + ((dropped + 1) << 23);
    narrow = bit_cast<uint32>(bit_cast<float>(wide) + bit_cast<float>(pusher)) - pusher;
  }
  if (narrow > Format::overflow) narrow = Format::overflow;
  narrow |= bit_cast<uint32>(value) >> 31 << (Format::bits - 1);
  return T{decltype(T::bits)(wide > 0x7f800000 ? Format::nan : narrow)};
}

}  // namespace pycutlass::isa
