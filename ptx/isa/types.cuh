// Element types. The narrow floats are bare bit patterns, so no toolkit header is needed.
#pragma once

namespace pycutlass {

using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};
struct float8_e4m3fn {
  uint8 bits;
};
struct float8_e5m2 {
  uint8 bits;
};
// A float32 in memory that the tensor cores may round to ten bits of mantissa.
struct tfloat32 {
  uint32 bits;
};

template <class T, class U>
inline constexpr bool is_same = false;
template <class T>
inline constexpr bool is_same<T, T> = true;
template <class T, class... Options>
inline constexpr bool is_one_of = (is_same<T, Options> || ...);
template <class T>
inline constexpr bool is_integer = is_one_of<T, int8, uint8, int16, uint16, int32, uint32, int64>;
template <class T>
inline constexpr bool is_float = is_one_of<T, float, double>;
template <class T>
inline constexpr bool is_float8 = is_one_of<T, float8_e4m3fn, float8_e5m2>;

template <bool condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool condition, class Then, class Else>
using Choose = typename Choice<condition, Then, Else>::Type;

// Neighbouring elements that one instruction moves.
template <class T, int count>
struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Packed {
  T at[count];
};

// Which lines L2 gives up first. The values are those of createpolicy for a whole access.
enum class Eviction : uint64 { normal = 0x1000000000000000, first = 0x12f0000000000000 };

// Opaque: the driver fills it and the copy engine reads it.
struct alignas(64) TensorMap {
  uint64 words[16];
};

}  // namespace pycutlass
