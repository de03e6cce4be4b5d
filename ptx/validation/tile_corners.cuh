// The first row and column of each work item's tiles, so that the host need not know their order.
#pragma once
#include "isa/memory.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config>
struct TileCorners {
  struct Parameters {
    Packed<int32, 2>* corners;  // by work item, then by rank in the cluster
    Raster raster;
  };
  static constexpr int threads = Config::threads, blocks_per_sm = 1;

  static DEVICE void run(const Parameters& parameters) {
    const int item = isa::block_index(), rank = isa::thread_index();
    const Tile tile = tile_of<Config::tile_m, Config::tile_n, Config::cluster_m, Config::cluster_n>(
        parameters.raster, item, rank);
    isa::wait_for_previous_kernel();
    isa::store_global(parameters.corners + item * threads + rank,
                      Packed<int32, 2>{tile.row, tile.column});
  }
};

}  // namespace pycutlass
