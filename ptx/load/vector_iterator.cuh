// Per-channel values (scales, biases, zero points), four at a time, as type Value.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"

namespace pycutlass {

template <class Value>
class VectorIterator {
 public:
  using Group = Packed<Value, 4>;

  DEVICE VectorIterator(const Vector& vector, Batch batch, int channels)
      : vector_(vector), batch_(batch), channels_(channels) {}

  // Channels past the end are not read.
  DEVICE Group load(int first) const {
    const Value factor = vector_.factor.template as<Value>();
    Group group{factor, factor, factor, factor};
    if (!vector_.data) return group;
    const Packed<uint64, 4> bits = load_bits(first);
    switch (vector_.type) {
      case VectorType::int8: multiply<int8>(group, bits); break;
      case VectorType::uint8: multiply<uint8>(group, bits); break;
      case VectorType::int16: multiply<int16>(group, bits); break;
      case VectorType::int32: multiply<int32>(group, bits); break;
      case VectorType::int64: multiply<int64>(group, bits); break;
      case VectorType::float16: multiply<float16>(group, bits); break;
      case VectorType::bfloat16: multiply<bfloat16>(group, bits); break;
      case VectorType::float32: multiply<float32>(group, bits); break;
      case VectorType::float64: multiply<float64>(group, bits); break;
    }
    return group;
  }

 private:
  DEVICE Packed<uint64, 4> load_bits(int first) const {
    if (vector_.element_bytes == 4) return load_as<uint32>(first);
    if (vector_.element_bytes == 2) return load_as<uint16>(first);
    if (vector_.element_bytes == 1) return load_as<uint8>(first);
    return load_as<uint64>(first);
  }

  template <class Bits>
  DEVICE Packed<uint64, 4> load_as(int first) const {
    using Four = Packed<Bits, 4>;
    const char* values =
        vector_.data + batch_.outer * vector_.outer_stride + batch_.inner * vector_.inner_stride;
    const int count = channels_ - first;
    if constexpr (sizeof(Four) <= 16) {
      const bool is_dense = vector_.stride == sizeof(Bits) && vector_.repeats.value == 1;
      const char* source = values + first * sizeof(Bits);
      if (count >= 4 && is_dense && uint64(source) % sizeof(Four) == 0) {
        const Four four = isa::load_global<Four>(source);
        return {four.at[0], four.at[1], four.at[2], four.at[3]};
      }
    }
    Packed<uint64, 4> bits{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      int index = first + i;
      vector_.repeats.split(index);
      if (i < count) bits.at[i] = isa::load_global<Bits>(values + index * vector_.stride);
    }
    return bits;
  }

  template <class Stored>
  static DEVICE void multiply(Group& group, const Packed<uint64, 4>& bits) {
    if constexpr (is_integer<Stored> || !is_integer<Value>) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto stored = isa::bit_cast<Packed<Stored, 8 / sizeof(Stored)>>(bits.at[i]).at[0];
        group.at[i] *= widen_to<Value>(stored);
      }
    }
  }

  const Vector& vector_;
  Batch batch_;
  int channels_;
};

}  // namespace pycutlass
