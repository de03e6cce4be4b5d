// The tiles of a grouped product, found by walking the groups' ends on the device.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"

namespace pycutlass {

// A cluster takes every `places`-th tile. Each end is clamped between the one before it and M, so
// no value leads out of bounds. The rows after the last end make one more group, the unused one.
template <int tile_m, int tile_n, int cluster_n = 1>
class GroupedSchedule {
  static constexpr int strip_height = 16;

 public:
  DEVICE explicit GroupedSchedule(const Groups& groups)
      : groups_(groups), item_(isa::block_index() / cluster_n) {
    seek();
  }

  DEVICE bool has_work() const { return group_ < groups_.count; }
  DEVICE bool has_unused_tile() const { return !has_work() && item_ < items(); }
  static DEVICE bool is_surely_last() { return false; }

  DEVICE void advance() {
    item_ += isa::grid_blocks() / cluster_n;
    seek();
  }

  // Neighbours go down a strip of rows, so that they share the group's weights in L2.
  DEVICE Tile tile(int rank) const {
    const uint32 strip_items = strip_height * groups_.tiles_across;
    const uint32 top = item_ / strip_items * strip_height, place = item_ % strip_items;
    const uint32 height = least<uint32>(strip_height, tiles_down() - top);
    Tile tile{};
    tile.row = begin_ + (top + place % height) * tile_m;
    tile.column = (place / height * cluster_n + rank) * tile_n;
    tile.batch.inner = group_;
    tile.k_length = groups_.k;
    tile.row_end = end_;
    return tile;
  }

 private:
  DEVICE uint32 tiles_down() const { return ceil_div(end_ - begin_, tile_m); }
  DEVICE uint32 items() const { return tiles_down() * groups_.tiles_across; }

  DEVICE void seek() {
#pragma unroll 1
    while (has_work() && item_ >= items()) {
      item_ -= items();
      ++group_;
      begin_ = end_;
      end_ = has_work() ? clamp<int64>(stored_end(), begin_, groups_.rows) : groups_.rows;
    }
  }

  DEVICE int64 stored_end() const {
    const char* source = groups_.ends + group_ * groups_.stride;
    return groups_.end_bytes == 8 ? isa::load_global<int64>(source)
                                  : isa::load_global<int32>(source);
  }

  const Groups& groups_;
  uint32 item_;  // counted from the group's first
  int group_ = -1, begin_ = 0, end_ = 0;
};

}  // namespace pycutlass
