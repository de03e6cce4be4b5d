// Floats to int8 or float8, with a scale for each row that takes its largest magnitude to the
// type's own.
#pragma once
#include "core/numeric.cuh"
#include "load/unaligned_chunk.cuh"

namespace pycutlass {

// `row_threads` share a row. They hold its start in registers, and read any more of it twice.
template <class Config>
struct Quantize {
  using Parameters = PassParameters;
  using T = typename Config::T;
  using Out = typename Config::Out;
  using Source = UnalignedChunk<T>;
  static constexpr int row_threads = Config::row_threads, held = Config::held_chunks;
  static constexpr int threads = row_threads * Config::block_rows, blocks_per_sm = 1024 / threads;
  static constexpr int elements = Source::elements, sweep = row_threads * elements;
  static_assert(row_threads == 32 || Config::block_rows == 1);
  using Values = Packed<T, elements>;

  static DEVICE void run(const Parameters& parameters) {
    int block;
    const Batch batch = parameters.locate(block);
    const int row = block * Config::block_rows + isa::thread_index() / row_threads;
    const uint32 first = isa::thread_index() % row_threads * elements, end = parameters.columns;
    parameters.begin();
    if (row >= parameters.rows) return;
    const auto request = [&](uint32 column) {
      Source chunk;
      chunk.request(parameters.source.at(batch, row, column), parameters.source.column_stride,
                    end - column, parameters.readable);
      return chunk;
    };

    Source chunks[held];
    Values values[held];
    uint32 largest = 0;
#pragma unroll
    for (int i = 0; i < held; ++i) chunks[i] = request(first + i * sweep);
#pragma unroll
    for (int i = 0; i < held; ++i) {
      values[i] = values_of(chunks[i]);
      largest = most(largest, magnitude(values[i], end - first - i * sweep));
    }
    for (uint32 column = first + held * sweep; column < end; column += sweep) {
      largest = most(largest, magnitude(values_of(request(column)), end - column));
    }

    const float wanted = isa::bit_cast<float>(largest_in_row(largest)) / Config::largest_code;
    const float scale = wanted == 0 ? 1 : wanted;
    if (first == 0) isa::store_global(parameters.scales.at(batch, row, 0), scale);
    char* const target = parameters.target.at(batch, row, 0);
#pragma unroll
    for (int i = 0; i < held; ++i) {
      store(target + first + i * sweep, values[i], scale, end - first - i * sweep);
    }
    for (uint32 column = first + held * sweep; column < end; column += sweep) {
      store(target + column, values_of(request(column)), scale, end - column);
    }
  }

 private:
  static DEVICE Values values_of(const Source& chunk) { return isa::bit_cast<Values>(chunk.get()); }

  // As bits, which order as the magnitudes do and put NaN above them all.
  static DEVICE uint32 magnitude(const Values& values, int count) {
    uint32 largest = 0;
#pragma unroll
    for (int i = 0; i < elements; ++i) {
      const uint32 bits = isa::bit_cast<uint32>(widen_to<float>(values.at[i])) & 0x7fffffff;
      if (i < count) largest = most(largest, bits);
    }
    return largest;
  }

  static DEVICE uint32 largest_in_warp(uint32 own) {
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) own = most(own, isa::shuffle_xor(own, mask));
    return own;
  }

  static DEVICE uint32 largest_in_row(uint32 own) {
    own = largest_in_warp(own);
    if constexpr (row_threads == 32) return own;
    uint32* by_warp = reinterpret_cast<uint32*>(isa::shared_memory());
    if (isa::lane_index() == 0) isa::store_shared(by_warp + isa::thread_index() / 32, own);
    isa::sync_block();
    return largest_in_warp(
        isa::load_shared<uint32>(by_warp + isa::lane_index() % (row_threads / 32)));
  }

  static DEVICE void store(char* target, const Values& values, float scale, int count) {
    if (count <= 0) return;
    Packed<Packed<Out, 2>, elements / 2> codes;
#pragma unroll
    for (int i = 0; i < elements; i += 2) {
      codes.at[i / 2] = convert_pair<Out>(widen_to<float>(values.at[i]) / scale,
                                          widen_to<float>(values.at[i + 1]) / scale, 0.0f);
    }
    if (count >= elements && uint64(target) % elements == 0) {
      return isa::store_global(target, codes);
    }
#pragma unroll
    for (int i = 0; i < elements; ++i) {
      if (i < count) isa::store_global(target + i, codes.at[i / 2].at[i % 2]);
    }
  }
};

}  // namespace pycutlass
