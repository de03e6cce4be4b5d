// The tiles of a grouped product, from the table that kernels/list_tile_rows.cuh has just made.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"

namespace pycutlass {

// A cluster takes every `places`-th tile. The rows after the last end make one more group, the
// unused one.
template <int tile_m, int tile_n, int cluster_n = 1>
class GroupedSchedule {
 public:
  DEVICE explicit GroupedSchedule(const Groups& groups)
      : groups_(groups), item_(isa::block_index() / cluster_n) {
    look_up();
  }

  DEVICE bool has_work() const { return row_.group < groups_.count; }
  DEVICE bool has_unused_tile() const { return row_.group == groups_.count; }
  static DEVICE bool is_surely_last() { return false; }

  DEVICE void advance() {
    item_ += isa::grid_blocks() / cluster_n;
    look_up();
  }

  // Neighbours go down a strip of rows, so that they share the group's weights in L2.
  DEVICE Tile tile(int rank) const {
    const uint32 place = item_ - row_.strip_start * groups_.tiles_across.value;
    const uint32 height = least(+TileRow::strip_height, ceil_div(row_.end - row_.top, tile_m));
    Tile tile{};
    tile.row = row_.top + place % height * tile_m;
    tile.column = (place / height * cluster_n + rank) * tile_n;
    tile.batch.inner = row_.group;
    tile.k_length = groups_.k;
    tile.row_end = row_.end;
    return tile;
  }

 private:
  // A strip's items are as many as its rows have, so this finds one of that strip's rows.
  DEVICE void look_up() {
    row_.group = groups_.count + 1;
    if (item_ >= uint32(groups_.most_items)) return;
    int index = item_;
    groups_.tiles_across.split(index);
    row_ = isa::load_global<TileRow>(groups_.tile_rows + index);
  }

  const Groups& groups_;
  uint32 item_;
  TileRow row_;
};

}  // namespace pycutlass
