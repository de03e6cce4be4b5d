// 4-bit codes, one to a byte, into the runs of 32 that atom/weight_fragment.cuh reads.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"

namespace pycutlass {

// A thread makes one word. Words are numbered through the matrix, `across` to a row. A code that is
// out of range raises the flag in `scales`.
template <class Config>
struct PackNibbles {
  using Parameters = PassParameters;
  static constexpr int threads = Config::block_words, blocks_per_sm = 1;

  static DEVICE void run(const Parameters& parameters) {
    int block;
    const Batch batch = parameters.locate(block);
    int row = block * threads + isa::thread_index();
    const int word = parameters.across.split(row);
    parameters.begin();
    if (row >= parameters.rows) return;
    uint32 nibbles = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int k = word / 4 * 32 + j % 4 * 8 + word % 4 * 2 + j / 4;
      if (k >= parameters.columns) continue;
      const uint32 nibble =
          isa::load_global<typename Config::T>(parameters.source.at(batch, row, k)) +
          Config::offset;
      if (nibble > 15) isa::store_global(parameters.scales.data, 1);
      nibbles |= nibble << 4 * j;
    }
    isa::store_global(parameters.target.at(batch, row, 4 * word), nibbles);
  }
};

}  // namespace pycutlass
