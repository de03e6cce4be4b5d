// The sum of each row of an aligned K-major 8-bit operand, which zero points need.
#pragma once
#include "core/parameters.cuh"
#include "isa/dp4a.cuh"
#include "isa/memory.cuh"

namespace pycutlass {

template <class Config>
struct RowSums {
  using Parameters = PassParameters;
  using T = typename Config::T;
  static constexpr int threads = 32 * Config::block_rows, blocks_per_sm = 1;

  static DEVICE void run(const Parameters& parameters) {
    int block;
    const Batch batch = parameters.locate(block);
    const int row = block * Config::block_rows + isa::warp_index(), lane = isa::lane_index();
    isa::wait_for_previous_kernel();
    isa::let_next_kernel_start();
    if (row >= parameters.rows) return;

    const char* line = parameters.source.at(batch, row, 0);
    const int whole = parameters.columns / 16 * 16;
    uint32 sum = whole + lane < parameters.columns ? isa::load_global<T>(line + whole + lane) : 0;
#pragma unroll 4
    for (int column = 16 * lane; column < whole; column += 16 * 32) {
      const auto words = isa::load_global<Packed<uint32, 4>>(line + column);
      for (const uint32 word : words.at) sum = isa::dp4a<T, uint8>(word, 0x01010101, sum);
    }
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) sum += isa::shuffle_xor(sum, mask);
    if (lane == 0) isa::store_global(parameters.target.at(batch, row, 0), sum);
  }
};

}  // namespace pycutlass
