// Which tile next. Tiles go strip by strip, so that blocks which run together share operands in
// L2, and every other strip runs backwards, so that it starts on what the last one left there.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"

namespace pycutlass {

// Work items count clusters. The cluster's blocks are neighbours along M or along N.
template <int tile_m, int tile_n, int cluster_m = 1, int cluster_n = 1>
DEVICE Tile tile_of(const Raster& raster, int work_item, int rank = 0) {
  int strip = raster.tiles.split(work_item);
  int along = raster.strip_tiles.split(strip);
  const Divisor width = strip < raster.whole_strips ? raster.strip_width : raster.last_strip_width;
  const int across = strip * raster.strip_width.value + width.split(along);
  if (strip % 2) along = raster.strip_length - 1 - along;

  Tile tile{};
  tile.row = ((raster.strips_of_columns ? along : across) * cluster_m + rank % cluster_m) * tile_m;
  tile.column =
      ((raster.strips_of_columns ? across : along) * cluster_n + rank / cluster_m) * tile_n;
  const int inner = raster.inner_batches.split(work_item);
  tile.out_batch = {inner, work_item};
  tile.k_begin = raster.slices.split(work_item) * raster.slice_k;
  tile.k_length = least(raster.slice_k, raster.k - tile.k_begin);
  tile.batch = {inner, work_item};
  return tile;
}

}  // namespace pycutlass
