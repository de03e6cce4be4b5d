// Floats to int8 or float8, with a scale for each row that takes its largest magnitude to the
// type's own.
#pragma once
#include "core/code_scale.cuh"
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
                       blocks_per_sm = most((Config::whole_chunks ? 1024 : 512) / threads, 1);
  static constexpr int elements = Source::elements, sweep = row_threads * elements;
  static_assert(row_threads == 32 || Config::block_rows == 1);
  // Two-byte elements stay in their words, or the compiler would give each a register.
  using Words = Packed<uint32, 4>;
  static constexpr int per_word = elements / 4;

  static DEVICE void run(const Parameters& parameters) {
    int block;
    const Batch batch = parameters.locate(block);
    const int row = block * Config::block_rows + isa::thread_index() / row_threads;
    const uint32 first = isa::thread_index() % row_threads * elements, end = parameters.columns;
    parameters.begin();
    if (row >= parameters.rows) return;
    const auto load = [&](uint32 column) { return load_run(parameters, batch, row, column); };

    const Run start = load(first);
    uint32 largest = magnitude(start);
    uint32 column = first + held * sweep;
#pragma unroll 1
    for (; column < end; column += held * sweep) largest = most(largest, magnitude(load(column)));

    const float wanted = isa::bit_cast<float>(largest_in_row(largest)) / Config::largest_code;
    const float nonzero = wanted == 0 ? 1 : wanted;
    if (first == 0) isa::store_global(parameters.scales.at(batch, row, 0), nonzero);
    const CodeScale scale(nonzero);
    char* const target = parameters.target.at(batch, row, 0);
    store_run(target + first, start, scale, end - first);
    // Backwards, since L2 still holds what was read last.
#pragma unroll 1
    while ((column -= held * sweep) > first) {
      store_run(target + column, load(column), scale, end - column);
    }
  }

 private:
  // The chunks that a thread has in flight together, each a sweep after the last.
  struct Run {
    Chunk chunks[held];
  };

  // It holds zeros past the row's end.
  static DEVICE Run load_run(const Parameters& parameters, Batch batch, int row, uint32 column) {
    const Matrix& source = parameters.source;
    const char* start = source.at(batch, row, column);
    const int count = parameters.columns - column;
    Run run{};
    if constexpr (Config::whole_chunks) {
#pragma unroll
      for (int i = 0; i < held; ++i) {
        if (i * sweep < count)
          run.chunks[i] = isa::load_global<Chunk>(start + i * row_threads * 16);
      }
    } else {
      Source chunks[held];
#pragma unroll
      for (int i = 0; i < held; ++i) {
        chunks[i].request(start + i * sweep * source.column_stride, source.column_stride,
                          count - i * sweep, parameters.readable);
      }
#pragma unroll
      for (int i = 0; i < held; ++i) run.chunks[i] = first_of(chunks[i].get(), count - i * sweep);
    }
    return run;
  }

  static DEVICE Chunk first_of(Chunk chunk, int count) {
    auto words = isa::bit_cast<Words>(chunk);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int left = count - i * per_word;
      words.at[i] &= left <= 0 ? 0 : (left < per_word ? 0xffff : ~0u);
    }
    return isa::bit_cast<Chunk>(words);
  }

  static DEVICE float element(uint32 word, int index) {
    return widen_to<float>(isa::bit_cast<T>(isa::Bits<sizeof(T)>(word >> 16 * index)));
  }

  // As bits, which order as the magnitudes do and put NaN above them all. Each element is compared
  // at the top of a word, where what lies below it cannot change the outcome.
  static DEVICE uint32 magnitude(const Run& run) {
    uint32 largest = 0;
#pragma unroll
    for (int i = 0; i < held * 4; ++i) {
      const uint32 word = isa::bit_cast<Words>(run.chunks[i / 4]).at[i % 4];
      largest = most(largest, word << 1);
      if constexpr (per_word == 2) largest = most(largest, word << 17);
    }
    return isa::bit_cast<uint32>(element(largest >> 1, per_word - 1));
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

  static DEVICE void store_run(char* target, const Run& run, const CodeScale& scale, int count) {
#pragma unroll
    for (int i = 0; i < held; ++i)
      store(target + i * sweep, run.chunks[i], scale, count - i * sweep);
  }

  static DEVICE void store(char* target, const Chunk& chunk, const CodeScale& scale, int count) {
    if (count <= 0) return;
    const auto pair = [&](int first) {
      const auto quotient = [&](int i) {
        return scale.divide(element(isa::bit_cast<Words>(chunk).at[i / per_word], i % per_word));
      };
      return isa::bit_cast<uint16>(convert_pair<Out>(quotient(first), quotient(first + 1)));
    };
    Packed<uint32, per_word> codes;
#pragma unroll
    for (int i = 0; i < per_word; ++i) codes.at[i] = pair(4 * i) | uint32(pair(4 * i + 2)) << 16;
    if (Config::whole_chunks || (count >= elements && uint64(target) % elements == 0)) {
      isa::store_global(target, codes);
    } else {
#pragma unroll
      for (int i = 0; i < elements; ++i) {
        if (i < count) isa::store_global(target + i, uint8(codes.at[i / 4] >> i % 4 * 8));
      }
    }
  }
};

}  // namespace pycutlass
