// The work items of one persistent cluster: every `places`-th tile of the raster.
//
// A balanced kernel also employs the clusters that its last wave would leave idle. These helpers
// sum the tail of K for that wave's tiles. All the tails cover the same few stretches of K, so
// clusters that run together still share operands in L2, which evenly cut stream-K loses.
#pragma once
#include "schedule/raster.cuh"

namespace pycutlass {

// Items from `raster.work_items` on are tails.
template <class Config>
class PersistentSchedule {
  static constexpr int cluster_blocks = Config::cluster_m * Config::cluster_n;

 public:
  // Helpers are the first blocks of the grid. So a block waits only for running ones, however few
  // SMs the kernel is given, provided that blocks start in order. They do, though CUDA does not
  // promise it. Any other kernel's helpers only hold places, as Launcher explains.
  DEVICE PersistentSchedule(const Raster& raster, const Tails& tails, const Placement& placement)
      : raster_(raster), tails_(tails), placement_(placement), item_(place() - tails.helpers) {
    if constexpr (Config::balanced) {
      if (is_helper()) item_ += places();
      if (is_tail()) turn_to_tails();
    }
  }

  DEVICE bool has_work() const {
    return item_ < uint32(raster_.work_items) + (Config::balanced ? tails_.count : 0);
  }

  DEVICE void advance() {
    if (is_tail()) {
      item_ += tails_.helpers;
    } else {
      item_ += places();
      if (is_tail()) turn_to_tails();
    }
  }

  DEVICE bool is_surely_last() const {
    return item_ + places() >= uint32(raster_.work_items) && !(Config::balanced && is_helper());
  }

  DEVICE bool is_tail() const { return Config::balanced && item_ >= raster_.work_items; }
  DEVICE int tail() const { return item_ - raster_.work_items; }

  // The tails that helpers sum for this tile, in the order of K.
  template <class Visit>
  DEVICE void for_each_tail(Visit visit) const {
    if (is_tail()) return;
#pragma unroll 1
    for (uint32 tail = first_tail(); tail < tails_.count; tail += tails_.tiles.value) visit(tail);
  }

  DEVICE Tile tile(int rank) const {
    int stretch = tail();
    const int item = is_tail() ? tails_.first_item + tails_.tiles.split(stretch) : item_;
    Tile tile =
        tile_of<Config::tile_m, result_columns<Config>, Config::cluster_m, Config::cluster_n>(
            raster_, item, rank);
    if (is_tail()) {
      tile.k_begin = tails_.k_begin + stretch * tails_.k_length;
      tile.k_length = least(tails_.k_length, raster_.k - tile.k_begin);
    } else if (first_tail() >= 0) {
      tile.k_length = tails_.k_begin;
    }
    return tile;
  }

 private:
  // It is negative if this tile has none.
  DEVICE int first_tail() const { return Config::balanced ? int(item_) - tails_.first_item : -1; }

  DEVICE uint32 place() const {
    const uint32 index = isa::block_index() / cluster_blocks;
    return placement_.is_used ? placement_.places[index] : index;
  }
  static DEVICE uint32 places() { return isa::grid_blocks() / cluster_blocks; }
  DEVICE bool is_helper() const { return place() < tails_.helpers; }
  DEVICE void turn_to_tails() {
    item_ = raster_.work_items + (is_helper() ? place() : tails_.count);
  }

  const Raster& raster_;
  const Tails& tails_;
  const Placement& placement_;
  uint32 item_;
};

}  // namespace pycutlass
