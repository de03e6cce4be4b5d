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
  static_assert(buffers >= 1 && line_bytes >= 16);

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
    isa::store_shared(address(row, column), pair);
  }

  // Sends the piece to (row, column) of the result.
  DEVICE void close(Batch batch, int row, int column) const {
    if constexpr (width == StoreWidth::tma) {
      isa::fence_async_proxy();
      isa::sync_warp();
      if (isa::lane_index() == 0) {
        isa::tma_store(*map_, {column, row, batch.inner, batch.outer}, address(0, 0));
        isa::tma_store_commit();
      }
    } else {
      isa::sync_warp();
      copy<Choose<width == StoreWidth::wide, Packed<uint32, 4>, Out>>(batch, row, column);
    }
  }

  // Shared memory must outlive the stores that read it.
  DEVICE void drain() const {
    if constexpr (width == StoreWidth::tma) {
      if (isa::lane_index() == 0) isa::tma_store_wait<0>();
    }
  }

 private:
  DEVICE char* address(int row, int column) const {
    return staging_ + buffer_ * rows * line_bytes + swizzled<line_bytes>(row, column * sizeof(Out));
  }

  // Neighbouring lanes store neighbouring units. The host makes sure no unit straddles an edge.
  template <class Unit>
  DEVICE void copy(Batch batch, int first_row, int first_column) const {
    constexpr int unit_columns = sizeof(Unit) / sizeof(Out);
    constexpr int lanes_across = least(32, columns / unit_columns),
                  rows_per_pass = 32 / lanes_across;
    const int lane = isa::lane_index();
    const int rows_left = least(rows, parameters_.m - first_row);
    const int columns_left = least(+columns, parameters_.n - first_column);
    const int64 pass_stride = rows_per_pass * parameters_.out.row_stride;
#pragma unroll 1
    for (int column = lane % lanes_across * unit_columns; column < columns_left;
         column += lanes_across * unit_columns) {
      const int top = lane / lanes_across;
      char* target = parameters_.out.at(batch, first_row + top, first_column + column);
      constexpr int passes = ceil_div(rows, rows_per_pass),
                    together = least(passes, 32 / most(4, int(sizeof(Unit))));
#pragma unroll 1
      for (int row = top; row < rows_left; row += together * rows_per_pass) {
        Unit units[together];
#pragma unroll
        for (int i = 0; i < together; ++i) {
          units[i] = isa::load_shared<Unit>(address(row + i * rows_per_pass, column));
        }
#pragma unroll
        for (int i = 0; i < together; ++i, target += pass_stride) {
          if (row + i * rows_per_pass < rows_left) isa::store_global(target, units[i]);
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
