// The way out for a column-major result, which is stored by TMA.
//
// TMA takes as long over a short line as over a whole one, and a warp has only 16 results of each
// column. So warps whose rows are neighbours pool their staging, and fill each subtile together.
#pragma once
#include "core/numeric.cuh"
#include "core/shared_tile.cuh"
#include "core/tile.cuh"
#include "isa/stmatrix.cuh"
#include "isa/tma.cuh"

namespace pycutlass {

// It is used as SubtileStore is. A line of a subtile is a column, of up to 128 bytes.
template <class Out, int tile_rows, int warp_columns, int staging_bytes>
class ColumnStore {
  static constexpr int band_rows = 16, buffers = 2, box_columns = 8;

 public:
  static constexpr int rows = least<int>(least(tile_rows, 64), 128 / sizeof(Out));
  static constexpr int columns = power_of_two_within(
      least<int>(least(warp_columns, 64), staging_bytes / buffers / band_rows / sizeof(Out)));
  static constexpr int subtiles_across = ceil_div(warp_columns, columns);
  static constexpr bool takes_squares = sizeof(Out) == 2;
  static_assert(warp_columns % box_columns == 0 && columns % box_columns == 0);

  DEVICE ColumnStore(const EpilogueParameters& parameters, const TensorMap* map, char* staging)
      : parameters_(parameters),
        map_(map),
        warp_(isa::warp_index()),
        staging_(staging - band() * staging_bytes) {}

  // The last `close` saw to it that this buffer is free.
  DEVICE void open() {
    buffer_ = (buffer_ + 1) % buffers;
    isa::sync_warp();
  }

  DEVICE void write(int row, int column, Packed<Out, 2> pair) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) isa::store_shared(address(row, column + i), pair.at[i]);
  }

  DEVICE void write_square(int column, Packed<uint32, 4> quarters) const {
    const int lane = isa::lane_index();
    isa::stmatrix<true>(address(lane & 8, column + lane / 16 * 8 + lane % 8), quarters);
  }

  // Each warp sends some of the subtile's boxes. `row` is this warp's first.
  DEVICE void close(Batch batch, int row, int column, int subtile, int) const {
    isa::fence_async_proxy();
    drain();
    isa::sync_warps<warps>(warp_ / warps);
    if (isa::lane_index() != 0) return;
#pragma unroll
    for (int turn = 0; turn < ceil_div(columns, warps * box_columns); ++turn) {
      const int left = (turn * warps + band()) * box_columns;
      if (left >= least(+columns, warp_columns - subtile * columns)) break;
      isa::tma_store(*map_, {row - band() * band_rows, column + left, batch.inner, batch.outer},
                     line(left), parameters_.out_overflows_l2 ? Eviction::first : Eviction::normal);
    }
    isa::tma_store_commit();
  }

  DEVICE void drain() const {
    if (isa::lane_index() == 0) isa::tma_store_wait<0>();
  }

 private:
  static constexpr int warps = rows / band_rows, pitch = rows * sizeof(Out);

  DEVICE int band() const { return warp_ % warps; }
  DEVICE char* line(int column) const { return staging_ + (buffer_ * columns + column) * pitch; }
  DEVICE char* address(int row, int column) const {
    return line(0) + swizzled<pitch>(column, (band() * band_rows + row) * sizeof(Out));
  }

  const EpilogueParameters& parameters_;
  const TensorMap* map_;
  const uint32 warp_;
  char* staging_;
  uint32 buffer_ = 0;
};

}  // namespace pycutlass
