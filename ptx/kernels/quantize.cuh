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
  static constexpr int threads = row_threads * Config::block_rows,
                       blocks_per_sm = most(768 / threads, 1);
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
    const auto load = [&](uint32 column) { return load_run(parameters, batch, row, column); };

    const Run start = load(first);
    uint32 largest = magnitude(start, end - first);
#pragma unroll 1
    for (uint32 column = first + held * sweep; column < end; column += held * sweep) {
      largest = most(largest, magnitude(load(column), end - column));
    }

    const float wanted = isa::bit_cast<float>(largest_in_row(largest)) / Config::largest_code;
    const float scale = wanted == 0 ? 1 : wanted;
    if (first == 0) isa::store_global(parameters.scales.at(batch, row, 0), scale);
    char* const target = parameters.target.at(batch, row, 0);
    store_run(target + first, start, scale, end - first);
#pragma unroll 1
    for (uint32 column = first + held * sweep; column < end; column += held * sweep) {
      store_run(target + column, load(column), scale, end - column);
    }
  }

 private:
  // The chunks that a thread has in flight together, each a sweep after the last.
  struct Run {
    Values chunks[held];
  };

  static DEVICE Run load_run(const Parameters& parameters, Batch batch, int row, uint32 column) {
    const Matrix& source = parameters.source;
    Source chunks[held];
#pragma unroll
    for (int i = 0; i < held; ++i, column += sweep) {
      chunks[i].request(source.at(batch, row, column), source.column_stride,
                        parameters.columns - column, parameters.readable);
    }
    Run run;
#pragma unroll
    for (int i = 0; i < held; ++i) run.chunks[i] = isa::bit_cast<Values>(chunks[i].get());
    return run;
  }

  // As bits, which order as the magnitudes do and put NaN above them all.
  static DEVICE uint32 magnitude(const Run& run, int count) {
    uint32 largest = 0;
#pragma unroll
    for (int i = 0; i < held * elements; ++i) {
      const float value = widen_to<float>(run.chunks[i / elements].at[i % elements]);
      if (i / elements * sweep + i % elements < count)
        largest = most(largest, isa::bit_cast<uint32>(value) & 0x7fffffff);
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

  static DEVICE void store_run(char* target, const Run& run, float scale, int count) {
#pragma unroll
    for (int i = 0; i < held; ++i)
      store(target + i * sweep, run.chunks[i], scale, count - i * sweep);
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
