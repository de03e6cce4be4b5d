// How PTX spells each element type, for splicing into an instruction with the "C" constraint.
#pragma once
#include "isa/types.cuh"

namespace pycutlass::isa {

template <class T>
struct PtxName;
template <>
struct PtxName<int8> {
  static constexpr char text[] = "s8";
};
template <>
struct PtxName<uint8> {
  static constexpr char text[] = "u8";
};
template <>
struct PtxName<float8_e4m3fn> {
  static constexpr char text[] = "e4m3";
};
template <>
struct PtxName<float8_e5m2> {
  static constexpr char text[] = "e5m2";
};
template <>
struct PtxName<float16> {
  static constexpr char text[] = "f16";
};
template <>
struct PtxName<bfloat16> {
  static constexpr char text[] = "bf16";
};
template <>
struct PtxName<tfloat32> {
  static constexpr char text[] = "tf32";
};

// Text that is a constant at compile time.
template <char... letters>
struct Text {
  static constexpr char text[] = {letters..., 0};
};

}  // namespace pycutlass::isa
