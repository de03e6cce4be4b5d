// A warp's way out: subtiles of the result go through shared memory, so that stores are coalesced.
#pragma once
#include "core/byte_shift.cuh"
#include "core/numeric.cuh"
#include "core/shared_tile.cuh"
#include "core/tile.cuh"
#include "isa/stmatrix.cuh"
#include "isa/tma.cuh"

namespace pycutlass {

// `tma` and `wide` need rows that are aligned, whole chunks of 16 bytes; `shifted` takes any
// contiguous rows, and `element` any strides, in the longest runs that they are aligned to.
// `tma_columns` is for a ColumnStore.
enum class StoreWidth { element, shifted, wide, tma, tma_columns };

// A subtile is `rows` lines of up to 128 bytes. Each warp has `staging_bytes` of its own, so no
// block-wide barrier is needed, and TMA can drain one subtile while the next is written. The last
// subtile along a warp's rows may be narrower than the others.
template <class Out, int rows_, int warp_columns, int staging_bytes, StoreWidth width,
          int element_run, bool grouped>
class SubtileStore {
  static constexpr int fewest_buffers = width == StoreWidth::shifted ? 2 : 1;
  static constexpr int line_bytes = power_of_two_within(least<int>(
      least<int>(128, warp_columns * sizeof(Out)), staging_bytes / fewest_buffers / rows_));
  static constexpr int buffers = least(staging_bytes / (rows_ * line_bytes), 8);
  static constexpr bool by_tma = width == StoreWidth::tma;
  static_assert(warp_columns * sizeof(Out) % 16 == 0 && line_bytes >= 16);

 public:
  static constexpr int rows = rows_, columns = line_bytes / sizeof(Out);
  static constexpr int subtiles_across = ceil_div(warp_columns, columns);

  DEVICE SubtileStore(const EpilogueParameters& parameters, const TensorMap* map, char* staging)
      : parameters_(parameters), map_(map), staging_(staging) {}

  // Waits until the next buffer is free.
  DEVICE void open() {
    buffer_ = (buffer_ + 1) % buffers;
    if constexpr (by_tma) {
      if (isa::lane_index() == 0) isa::tma_store_wait<buffers - 1>();
    }
    isa::sync_warp();
  }

  DEVICE void write(int row, int column, Packed<Out, 2> pair) const {
    if constexpr (sizeof(pair) <= 16) {
      isa::store_shared(address(buffer_, row, column * sizeof(Out)), pair);
    } else {
      for (int i = 0; i < 2; ++i)
        isa::store_shared(address(buffer_, row, (column + i) * sizeof(Out)), pair.at[i]);
    }
  }

  // Only the wgmma family stores by TMA, so it has this instruction and that layout of
  // accumulators.
  static constexpr bool takes_squares = by_tma && sizeof(Out) == 2;

  // 16 rows by 16 columns: the upper and the lower half of eight columns, then of the next eight.
  DEVICE void write_square(int column, Packed<uint32, 4> quarters) const {
    const int lane = isa::lane_index(), top = lane & 8, left = column + lane / 16 * 8;
    isa::stmatrix<false>(address(buffer_, top + lane % 8, 2 * left), quarters);
  }

  // Sends the subtile to (row, column) of the result. It is number `subtile` along the warp's rows.
  DEVICE void close(Batch batch, int row, int column, int subtile, int row_end) const {
    const bool is_narrow = warp_columns % columns && subtile == subtiles_across - 1;
    const Corner corner{
        parameters_.out.at(batch, row, column), least(rows, row_end - row),
        least(is_narrow ? warp_columns % columns : +columns, parameters_.n - column)};
    if constexpr (by_tma) {
      // TMA would write on into the next tile or group. An empty commit keeps `open`'s count right.
      if (is_narrow || (grouped && corner.rows_left < rows)) {
        isa::sync_warp();
        copy_chunks(corner);
        if (isa::lane_index() == 0) isa::tma_store_commit();
        return;
      }
      isa::fence_async_proxy();
      isa::sync_warp();
      if (isa::lane_index() == 0) {
        isa::tma_store(*map_, {column, row, batch.inner, batch.outer}, address(buffer_, 0, 0),
                       parameters_.out_overflows_l2 ? Eviction::first : Eviction::normal);
        isa::tma_store_commit();
      }
    } else {
      isa::sync_warp();
      if constexpr (width == StoreWidth::wide) copy_chunks(corner);
      if constexpr (width == StoreWidth::shifted) copy_shifted(corner, subtile);
      if constexpr (width == StoreWidth::element) copy_elements(corner);
    }
  }

  // Shared memory must outlive the stores that read it.
  DEVICE void drain() const {
    if constexpr (by_tma) {
      if (isa::lane_index() == 0) isa::tma_store_wait<0>();
    }
  }

 private:
  static constexpr int lanes_across = line_bytes / 16, lines_per_pass = 32 / lanes_across;

  // Where a subtile goes, and how much of it is inside the result.
  struct Corner {
    char* target;
    int rows_left, columns_left;
  };

  DEVICE char* address(uint32 buffer, int line, int byte) const {
    return staging_ + buffer * rows * line_bytes + swizzled<line_bytes>(line, byte);
  }

  DEVICE void copy_chunks(const Corner& corner) const {
    const int top = isa::lane_index() / lanes_across, byte = isa::lane_index() % lanes_across * 16;
    const int64 stride = parameters_.out.row_stride;
    if (top >= corner.rows_left || byte >= corner.columns_left * int(sizeof(Out))) return;
    char* target = corner.target + top * stride + byte;
#pragma unroll
    for (int pass = 0; pass < ceil_div(rows, lines_per_pass); ++pass) {
      const int line = top + pass * lines_per_pass;
      const auto chunk = isa::load_shared<Chunk>(address(buffer_, line, byte));
      if (line < corner.rows_left) isa::store_global(target, chunk);
      target += lines_per_pass * stride;
    }
  }

  // Stores that straddle cache lines are slow. So each row's run starts as many bytes early as
  // makes it aligned, in the subtile before, and the last subtile has a second run for what is
  // left.
  DEVICE void copy_shifted(const Corner& corner, int subtile) const {
    const int runs = subtile == subtiles_across - 1 ? 2 : 1;
    const int begin = subtile == 0 ? 0 : -line_bytes, end = corner.columns_left * int(sizeof(Out));
    const int top = isa::lane_index() / lanes_across;
    char* line = corner.target + top * parameters_.out.row_stride;
#pragma unroll 1
    for (int row = top; row < corner.rows_left; row += lines_per_pass) {
#pragma unroll
      for (int run = 0; run < runs; ++run) {
        const int byte = run * line_bytes + isa::lane_index() % lanes_across * 16 -
                         uint32(uint64(line)) % line_bytes;
        const Chunk chunk = shift_bytes<sizeof(Out)>(chunk_holding(row, byte),
                                                     chunk_holding(row, byte + 16), byte & 15);
        if (byte >= begin && byte + 16 <= end) {
          isa::store_global(line + byte, chunk);
        } else if (byte + 16 > begin && byte < end) {
          const auto elements = isa::bit_cast<Packed<Out, 16 / sizeof(Out)>>(chunk);
#pragma unroll
          for (int i = 0; i < 16; i += sizeof(Out)) {
            if (byte + i >= begin && byte + i < end)
              isa::store_global(line + byte + i, elements.at[i / sizeof(Out)]);
          }
        }
      }
      line += lines_per_pass * parameters_.out.row_stride;
    }
  }

  DEVICE Chunk chunk_holding(int row, int byte) const {
    const uint32 buffer = byte < 0 ? (buffer_ + buffers - 1) % buffers : buffer_;
    return isa::load_shared<Chunk>(address(buffer, row, byte & (line_bytes - 16)));
  }

  DEVICE void copy_elements(const Corner& corner) const {
    using Run = Packed<Out, element_run>;
    constexpr int across = least(columns / element_run, 32), down = 32 / across;
    const Matrix& out = parameters_.out;
    const int top = isa::lane_index() / across, left = isa::lane_index() % across * element_run;
#pragma unroll
    for (int more = 0; more < columns; more += across * element_run) {
      if (left + more >= corner.columns_left || (down > rows && top >= rows)) break;
      char* target = corner.target + top * out.row_stride + (left + more) * out.column_stride;
      Run values[ceil_div(rows, down)];
#pragma unroll
      for (int row = 0; row < rows; row += down)
        values[row / down] =
            isa::load_shared<Run>(address(buffer_, top + row, (left + more) * sizeof(Out)));
#pragma unroll
      for (int row = 0; row < rows; row += down, target += down * out.row_stride) {
        if (top + row < corner.rows_left) isa::store_global(target, values[row / down]);
      }
    }
  }

  const EpilogueParameters& parameters_;
  const TensorMap* map_;
  char* staging_;
  uint32 buffer_ = 0;
};

}  // namespace pycutlass
