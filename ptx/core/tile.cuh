// A block's unit of work, and how a warp's share of it is spread over the lanes.
#pragma once
#include "core/parameters.cuh"

namespace pycutlass {

struct Tile {
  int row, column;
  Batch batch;
  Batch out_batch;  // differs under split-K, where each slice writes a matrix of its own
  int k_begin, k_length;
  int row_end;  // in a grouped product, where its group ends
};

// A gated tile multiplies by as many columns of each of its two weights.
template <class Config>
inline constexpr int result_columns = Config::tile_n / Config::weights;

// Along one side of a warp's tile, `lanes_` lanes take `run_` neighbours each, turn by turn.
// A thread numbers its own rows, or columns, as slots.
template <int extent_, int lanes_, int run_>
struct Spread {
  static constexpr int extent = extent_, lanes = lanes_, run = run_;
  static constexpr int slots = extent / lanes;
  static_assert(slots % run == 0);

  static CONSTEXPR int position(int slot, int lane) {
    return slot / run * lanes * run + slot % run + lane * run;
  }
};

}  // namespace pycutlass
