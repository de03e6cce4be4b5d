// Copies a matrix with any strides, at any address, into contiguous rows padded to 16 bytes.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"
#include "load/unaligned_chunk.cuh"

namespace pycutlass {

template <class Config>
struct RepackShape {
  using Parameters = PassParameters;
  using T = typename Config::T;
  using Source = UnalignedChunk<T>;
  static constexpr int threads = 256, blocks_per_sm = 4;
  static constexpr int elements = Source::elements;
};

// For a source that runs along its rows. Chunks are numbered through the matrix, `across` to a row.
template <class Config>
struct RepackRows : RepackShape<Config> {
  using Shape = RepackShape<Config>;
  static constexpr int chunks_per_thread = Config::block_chunks / Shape::threads;

  static DEVICE void run(const PassParameters& parameters) {
    int block;
    const Batch batch = parameters.locate(block);
    const Matrix& source = parameters.source;
    parameters.begin();

    typename Shape::Source chunks[chunks_per_thread];
    char* targets[chunks_per_thread];
#pragma unroll
    for (int i = 0; i < chunks_per_thread; ++i) {
      int row = block * Config::block_chunks + i * Shape::threads + isa::thread_index();
      const int column = parameters.across.split(row) * Shape::elements;
      const bool inside = row < parameters.rows;
      chunks[i].request(source.at(batch, row, column), source.column_stride,
                        inside ? parameters.columns - column : 0, parameters.readable);
      targets[i] = inside ? parameters.target.at(batch, row, column) : nullptr;
    }
#pragma unroll
    for (int i = 0; i < chunks_per_thread; ++i) {
      if (targets[i]) isa::store_global(targets[i], chunks[i].get());
    }
    parameters.end();
  }
};

// For a source that runs down its columns. A block turns a tile of 128 bytes of rows by
// `tile_columns` in shared memory; there are `across` tiles to a row.
template <class Config>
struct RepackColumns : RepackShape<Config> {
  using Shape = RepackShape<Config>;
  using T = typename Shape::T;
  static constexpr int elements = Shape::elements, tile_rows = 8 * elements;
  static constexpr int chunks_per_thread = Config::tile_columns * 8 / Shape::threads;

  static DEVICE void run(const PassParameters& parameters) {
    int block;
    const Batch batch = parameters.locate(block);
    const int left = parameters.across.split(block) * Config::tile_columns, top = block * tile_rows;
    parameters.begin();
    read_tile(parameters, batch, top, left);
    isa::sync_block();
    write_tile(parameters, batch, top, left);
    parameters.end();
  }

 private:
  // Eight lanes will read lines that are one chunk of columns apart: give each other banks.
  static DEVICE char* staged(uint32 row, uint32 column) {
    return isa::shared_memory() + column * 128 + (row * sizeof(T) ^ column / elements % 8 * 16);
  }

  static DEVICE void read_tile(const PassParameters& parameters, Batch batch, int top, int left) {
    const Matrix& source = parameters.source;
    const int row = isa::thread_index() % 8 * elements;
    const auto column = [](int i) { return (i * Shape::threads + isa::thread_index()) / 8; };
    typename Shape::Source chunks[chunks_per_thread];
#pragma unroll
    for (int i = 0; i < chunks_per_thread; ++i) {
      const bool inside = left + column(i) < parameters.columns;
      chunks[i].request(source.at(batch, top + row, left + column(i)), source.row_stride,
                        inside ? parameters.rows - top - row : 0, parameters.readable);
    }
#pragma unroll
    for (int i = 0; i < chunks_per_thread; ++i) {
      isa::store_shared(staged(row, column(i)), chunks[i].get());
    }
  }

  static DEVICE void write_tile(const PassParameters& parameters, Batch batch, int top, int left) {
#pragma unroll
    for (int i = 0; i < chunks_per_thread; ++i) {
      const uint32 chunk = i * Shape::threads + isa::thread_index();
      const int row = chunk / 8 % tile_rows;
      const int column = (chunk / (8 * tile_rows) * 8 + chunk % 8) * elements;
      Packed<T, elements> gathered;
#pragma unroll
      for (int j = 0; j < elements; ++j) {
        gathered.at[j] = isa::load_shared<T>(staged(row, column) + j * 128);
      }
      if (top + row < parameters.rows && left + column < parameters.columns) {
        isa::store_global(parameters.target.at(batch, top + row, left + column), gathered);
      }
    }
  }
};

}  // namespace pycutlass
