// A warp's way out: pieces of the result go through shared memory, so that stores are coalesced.
#pragma once
#include "core/numeric.cuh"
#include "core/shared_tile.cuh"
#include "core/tile.cuh"
#include "isa/tma.cuh"

namespace pycutlass {

// `wide` moves 16 bytes a lane. It and `tma` need rows that are aligned and whole such chunks.
enum class StoreWidth { element, wide, tma };

// A piece is `rows` lines of up to 128 bytes. Each warp has `staging_bytes` of its own, so no
// block-wide barrier is needed, and TMA can drain one piece while the next is written.
template <class Out, int rows, int warp_columns, int staging_bytes, StoreWidth width>
class PieceStore {
  static constexpr int warp_bytes = warp_columns * sizeof(Out);
  static constexpr int line_bytes = least(128, warp_bytes & -warp_bytes);
  static constexpr int buffers = least(staging_bytes / (rows * line_bytes), 8);
  static_assert(buffers >= (width == StoreWidth::element ? 2 : 1) && line_bytes >= 16);

 public:
  static constexpr int columns = line_bytes / sizeof(Out);

  DEVICE PieceStore(const EpilogueParameters& parameters, const TensorMap* map, char* staging)
      : parameters_(parameters), map_(map), staging_(staging) {}

  // Waits until the next buffer is free.
  DEVICE void open() {
    buffer_ = (buffer_ + 1) % buffers;
    if constexpr (width == StoreWidth::tma) {
      if (isa::lane_index() == 0) isa::tma_store_wait<buffers - 1>();
    }
    isa::sync_warp();
  }

  DEVICE void write(int row, int column, Packed<Out, 2> pair) const {
    isa::store_shared(address(buffer_, row, column), pair);
  }

  // Sends the piece to (row, column) of the result. It is number `piece` along the warp's rows.
  DEVICE void close(Batch batch, int row, int column, int piece) const {
    if constexpr (width == StoreWidth::tma) {
      isa::fence_async_proxy();
      isa::sync_warp();
      if (isa::lane_index() == 0) {
        isa::tma_store(*map_, {column, row, batch.inner, batch.outer}, address(buffer_, 0, 0));
        isa::tma_store_commit();
      }
    } else if constexpr (width == StoreWidth::wide) {
      isa::sync_warp();
      copy_chunks(batch, row, column);
    } else {
      isa::sync_warp();
      copy_elements(batch, row, column, piece);
    }
  }

  // Shared memory must outlive the stores that read it.
  DEVICE void drain() const {
    if constexpr (width == StoreWidth::tma) {
      if (isa::lane_index() == 0) isa::tma_store_wait<0>();
    }
  }

 private:
  DEVICE char* address(uint32 buffer, int row, int column) const {
    return staging_ + buffer * rows * line_bytes + swizzled<line_bytes>(row, column * sizeof(Out));
  }

  DEVICE void copy_chunks(Batch batch, int first_row, int first_column) const {
    using Chunk = Packed<uint32, 4>;
    constexpr int lanes_across = line_bytes / 16, rows_per_pass = 32 / lanes_across;
    constexpr int passes = ceil_div(rows, rows_per_pass);
    const int top = isa::lane_index() / lanes_across;
    const int column = isa::lane_index() % lanes_across * 16 / sizeof(Out);
    const int rows_left = least(rows, parameters_.m - first_row);
    if (top >= rows_left || first_column + column >= parameters_.n) return;
    char* target = parameters_.out.at(batch, first_row + top, first_column + column);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int row = top + pass * rows_per_pass;
      const auto chunk = isa::load_shared<Chunk>(address(buffer_, row, column));
      if (row < rows_left) isa::store_global(target, chunk);
      target += rows_per_pass * parameters_.out.row_stride;
    }
  }

  // Stores that straddle cache lines are slow. So each row's run starts as many elements early
  // as makes it aligned, in the piece before, and a last run takes what is left over.
  DEVICE void copy_elements(Batch batch, int first_row, int first_column, int piece) const {
    constexpr int run = least(32, +columns), rows_per_pass = 32 / run, together = 4;
    const bool is_last = piece == warp_columns / columns - 1;
    const int top = isa::lane_index() / run, lane = isa::lane_index() % run;
    const int rows_left = least(rows, parameters_.m - first_row);
    const int lowest = piece == 0 ? 0 : -run, end = least(+columns, parameters_.n - first_column);
    const uint32 earlier = (buffer_ + buffers - 1) % buffers;
    const Matrix& out = parameters_.out;
#pragma unroll 1
    for (int start = 0; start < columns + is_last; start += run) {
      char* line = out.at(batch, first_row + top, first_column);
#pragma unroll 1
      for (int first = top; first < rows_left; first += together * rows_per_pass) {
        Out values[together];
        char* targets[together];
        bool wanted[together];
#pragma unroll
        for (int i = 0; i < together; ++i, line += rows_per_pass * out.row_stride) {
          const int row = first + i * rows_per_pass;
          const int column = start + lane - uint32(uint64(line)) / sizeof(Out) % run;
          wanted[i] = row < rows_left && column >= lowest && column < end;
          targets[i] = line + column * out.column_stride;
          values[i] = isa::load_shared<Out>(
              address(column < 0 ? earlier : buffer_, row % rows, uint32(column) % columns));
        }
#pragma unroll
        for (int i = 0; i < together; ++i) {
          if (wanted[i]) isa::store_global(targets[i], values[i]);
        }
      }
    }
  }

  const EpilogueParameters& parameters_;
  const TensorMap* map_;
  char* staging_;
  uint32 buffer_ = 0;
};

}  // namespace pycutlass
