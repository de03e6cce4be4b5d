// Compares each row's weighted sum, modulo 2^64, with the host's answer. A warp takes a row.
#pragma once
#include "core/numeric.cuh"
#include "isa/memory.cuh"

namespace pycutlass {

template <class Config>
struct RowChecksums {
  using T = typename Config::T;
  struct Parameters {
    const T* result;
    const int32* weights;
    const uint64* answers;
    uint8* marks;  // `stamp` for a right row, and 0 for a wrong one
    int32 columns, stamp;
  };
  static constexpr int threads = Config::threads, blocks_per_sm = 4;

  static DEVICE void run(const Parameters& parameters) {
    const int row = isa::block_index() * (threads / 32) + isa::warp_index();
    const T* line = parameters.result + int64(row) * parameters.columns;
    isa::wait_for_previous_kernel();
    isa::let_next_kernel_start();

    uint64 sum = 0;
    uint32 fractions = 0;
#pragma unroll 4
    for (int column = 4 * isa::lane_index(); column < parameters.columns; column += 4 * 32) {
      const auto values = isa::load_global<Packed<T, 4>>(line + column);
      const auto weights = isa::load_global<Packed<int32, 4>>(parameters.weights + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int32 whole = nearest_whole(values.at[i]);
        fractions |= T(whole) != values.at[i];
        sum += int64(whole) * weights.at[i];
      }
    }
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
      const uint64 high = isa::shuffle_xor(sum >> 32, mask);
      sum += high << 32 | isa::shuffle_xor(sum, mask);
      fractions |= isa::shuffle_xor(fractions, mask);
    }
    if (isa::lane_index() == 0) {
      const bool right = !fractions && sum == isa::load_global<uint64>(parameters.answers + row);
      isa::store_global(parameters.marks + row, uint8(right ? parameters.stamp : 0));
    }
  }

 private:
  static DEVICE int32 nearest_whole(int32 value) { return value; }
  static DEVICE int32 nearest_whole(float value) { return isa::round_to_int32(value); }
};

}  // namespace pycutlass
