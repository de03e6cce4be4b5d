// Which tile next. Tiles go strip by strip, so that blocks which run together share operands in
// L2, and every other strip runs backwards, so that it starts on what the last one left there.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"

namespace pycutlass {

// `layer` counts the matrices, and each slice of K as one.
DEVICE void set_batch_and_slice(Tile& tile, const Raster& raster, int layer) {
  const int inner = raster.inner_batches.split(layer);
  tile.out_batch = {inner, layer};
  tile.k_begin = raster.slices.split(layer) * raster.slice_k;
  tile.k_length = least(raster.slice_k, raster.k - tile.k_begin);
  tile.batch = {inner, layer};
}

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
  set_batch_and_slice(tile, raster, work_item);
  return tile;
}

// The same, if each matrix is one strip: of all its columns, or else of all its rows.
template <int tile_m, int tile_n, bool of_columns>
DEVICE Tile tile_of_one_strip(const Raster& raster, int work_item) {
  int along = raster.tiles.split(work_item);
  const int across = raster.strip_width.split(along);
  Tile tile{(of_columns ? along : across) * tile_m, (of_columns ? across : along) * tile_n};
  set_batch_and_slice(tile, raster, work_item);
  return tile;
}

}  // namespace pycutlass
