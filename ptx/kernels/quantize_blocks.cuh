// Floats to int8 or float8, with a scale for each run of a row or for each square of 128.
#pragma once
#include "kernels/chunk_codes.cuh"

namespace pycutlass {

// A thread block takes `tile_rows` by 128 columns, and each thread a chunk of several of its rows.
template <class Config>
struct QuantizeBlocks {
  using Parameters = PassParameters;
  using Codes = ChunkCodes<Config>;
  static constexpr int threads = Config::threads, blocks_per_sm = 1;
  static constexpr int elements = Codes::elements, row_threads = 128 / elements;
  static constexpr int sweep = threads / row_threads, held = Config::tile_rows / sweep;
  static constexpr bool is_square = Config::block_rows > 1;

  static DEVICE void run(const Parameters& parameters) {
    int tile;
    const Batch batch = parameters.locate(tile);
    const int column =
        parameters.across.split(tile) * 128 + isa::thread_index() % row_threads * elements;
    const uint32 first_row = tile * Config::tile_rows + isa::thread_index() / row_threads;
    const auto count_in = [&](uint32 row) {
      return row < uint32(parameters.rows) ? parameters.columns - column : 0;
    };
    parameters.begin();

    Chunk chunks[held];
#pragma unroll
    for (int i = 0; i < held; ++i) {
      const uint32 row = first_row + i * sweep;
      chunks[i] = load(parameters, parameters.source.at(batch, row, column), count_in(row));
    }
    uint32 largest = 0;
    if constexpr (is_square) {
      largest = Codes::template largest_among<threads>(Codes::template magnitude<held>(chunks));
    }
#pragma unroll
    for (int i = 0; i < held; ++i) {
      if constexpr (!is_square) {
        constexpr int sharing = Config::block_columns / elements;
        largest = Codes::template largest_among<sharing>(Codes::template magnitude<1>(chunks + i));
      }
      const uint32 row = first_row + i * sweep;
      const int count = count_in(row);
      const float scale = Codes::scale_for(largest);
      if (count > 0 && row % Config::block_rows == 0 && column % Config::block_columns == 0) {
        isa::store_global(
            parameters.scales.at(batch, row / Config::block_rows, column / Config::block_columns),
            scale);
      }
      Codes::store(parameters.target.at(batch, row, column), chunks[i], CodeScale(scale), count);
    }
  }

 private:
  // It holds zeros after `count` elements.
  static DEVICE Chunk load(const Parameters& parameters, const char* start, int count) {
    if (count <= 0) return {};
    if constexpr (Config::whole_chunks) return isa::load_global<Chunk>(start);
    typename Codes::Source chunk;
    chunk.request(start, parameters.source.column_stride, count, parameters.readable);
    return Codes::first_of(chunk.get(), count);
  }
};

}  // namespace pycutlass
