// Floats to int8 or float8, with a scale for each row that takes its largest magnitude to the
// type's own.
#pragma once
#include "kernels/chunk_codes.cuh"

namespace pycutlass {

// `row_threads` share a row. They hold its start in registers, and read any more of it twice.
template <class Config>
struct Quantize {
  using Parameters = PassParameters;
  using Codes = ChunkCodes<Config>;
  static constexpr int row_threads = Config::row_threads, held = Config::held_chunks;
  static constexpr int threads = row_threads * Config::block_rows,
                       blocks_per_sm = most((Config::whole_chunks ? 1024 : 512) / threads, 1);
  static constexpr int elements = Codes::elements, sweep = row_threads * elements;
  static_assert(row_threads == 32 || Config::block_rows == 1);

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

    const float divisor = Codes::scale_for(Codes::template largest_among<row_threads>(largest));
    if (first == 0) isa::store_global(parameters.scales.at(batch, row, 0), divisor);
    const CodeScale scale(divisor);
    char* const target = parameters.target.at(batch, row, 0);
    store_run(target + first, start, scale, end - first);
    // Backwards, since L2 still holds what was read last.
#pragma unroll 1
    while ((column -= held * sweep) > first) {
      store_run(target + column, load(column), scale, end - column);
    }
  }

 protected:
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
      typename Codes::Source chunks[held];
#pragma unroll
      for (int i = 0; i < held; ++i) {
        chunks[i].request(start + i * sweep * source.column_stride, source.column_stride,
                          count - i * sweep, parameters.readable);
      }
#pragma unroll
      for (int i = 0; i < held; ++i)
        run.chunks[i] = Codes::first_of(chunks[i].get(), count - i * sweep);
    }
    return run;
  }

  static DEVICE uint32 magnitude(const Run& run) {
    return Codes::template magnitude<held>(run.chunks);
  }

  static DEVICE void store_run(char* target, const Run& run, const CodeScale& scale, int count) {
#pragma unroll
    for (int i = 0; i < held; ++i)
      Codes::store(target + i * sweep, run.chunks[i], scale, count - i * sweep);
  }
};

}  // namespace pycutlass
