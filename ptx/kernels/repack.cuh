// Copies a matrix with any strides, at any address, into contiguous rows padded to 16 bytes.
//
// `in_parts`, each 64 float32 values become 64 of their first parts, of their second and of their
// third, and zeros fill a row's last run.
#pragma once
#include "core/float_parts.cuh"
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
  static constexpr int run = Config::in_parts ? 64 : elements;

  static DEVICE void store(const PassParameters& parameters, Batch batch, int row, uint32 column,
                           const Chunk& chunk) {
    if (row >= parameters.rows || column / run * run >= uint32(parameters.columns)) return;
    if constexpr (Config::in_parts) {
      const auto value = [&](uint32 i) {
        return column + i < uint32(parameters.columns) ? isa::bit_cast<float>(chunk.at[i]) : 0;
      };
      const auto low = parts_of(value(0), value(1)), high = parts_of(value(2), value(3));
      char* first =
          parameters.target.at(batch, row, column / run * run * float_parts + column % run);
#pragma unroll
      for (int part = 0; part < float_parts; ++part)
        isa::store_global(first + 2 * run * part, Packed<uint32, 2>{low.at[part], high.at[part]});
    } else {
      isa::store_global(parameters.target.at(batch, row, column), chunk);
    }
  }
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
    int rows[chunks_per_thread], columns[chunks_per_thread];
#pragma unroll
    for (int i = 0; i < chunks_per_thread; ++i) {
      rows[i] = block * Config::block_chunks + i * Shape::threads + isa::thread_index();
      columns[i] = parameters.across.split(rows[i]) * Shape::elements;
      chunks[i].request(source.at(batch, rows[i], columns[i]), source.column_stride,
                        rows[i] < parameters.rows ? parameters.columns - columns[i] : 0,
                        parameters.readable);
    }
#pragma unroll
    for (int i = 0; i < chunks_per_thread; ++i)
      Shape::store(parameters, batch, rows[i], columns[i], chunks[i].get());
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
      Shape::store(parameters, batch, top + row, left + column, isa::bit_cast<Chunk>(gathered));
    }
  }
};

}  // namespace pycutlass
