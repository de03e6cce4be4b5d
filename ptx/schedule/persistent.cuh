// The work items of one persistent cluster: every `places`-th tile of the raster.
#pragma once
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config>
class PersistentSchedule {
  static constexpr int cluster_blocks = Config::cluster_m * Config::cluster_n;

 public:
  // An idle cluster's item wraps round to past the last.
  DEVICE PersistentSchedule(const Raster& raster, const Placement& placement)
      : raster_(raster), item_(place(placement) - placement.idle_clusters) {}

  DEVICE bool has_work() const { return item_ < uint32(raster_.work_items); }
  DEVICE void advance() { item_ += places(); }
  DEVICE bool is_surely_last() const { return item_ + places() >= uint32(raster_.work_items); }

  DEVICE Tile tile(int rank) const {
    return tile_of<Config::tile_m, result_columns<Config>, Config::cluster_m, Config::cluster_n>(
        raster_, item_, rank);
  }

 private:
  static DEVICE uint32 place(const Placement& placement) {
    const uint32 index = isa::block_index() / cluster_blocks;
    return placement.is_used ? placement.places[index] : index;
  }
  static DEVICE uint32 places() { return isa::grid_blocks() / cluster_blocks; }

  const Raster& raster_;
  uint32 item_;
};

}  // namespace pycutlass
