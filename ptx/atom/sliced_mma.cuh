// A narrow weight times very few rows, from the wgmma family's ring.
//
// wgmma takes 64 of the weight's columns at once, which leaves too few tiles for every SM. So this
// uses mma.sync: every warp multiplies the whole tile over its own slice of each stage's K. At the
// end each warp adds up and stores 16 of the result's columns, if any are left for it.
#pragma once
#include "atom/slice_sums.cuh"
#include "atom/weight_only_mma.cuh"
#include "atom/wgmma_descriptor.cuh"

namespace pycutlass {

template <class Config>
class SlicedMmaAtom : public TransposedAccumulators<Config, Config::tile_m, Config::weights> {
  using Slice = WeightOnlyMmaAtom<Config, true>;
  static constexpr int warps = Config::tile_k / Config::warp_k;
  static_assert(result_columns<Config> <= 16 * warps);

 public:
  static constexpr bool runs_behind = false, alternates = false;

  DEVICE SlicedMmaAtom(int warp, SliceSums<Config>& sums)
      : SlicedMmaAtom::TransposedAccumulators(0, 16 * Config::weights * warp),
        slice_(0, 0, warp * Config::warp_k),
        warp_(warp),
        sums_(sums) {}

  // As WgmmaAtom's.
  template <int, int, int, class Callback>
  DEVICE void start(const FullStage& stage, bool, Callback on_busy) {
#pragma unroll
    for (int step = 0; step < Slice::steps; ++step) {
      typename Slice::Fragments fragments;
      slice_.load(fragments, stage.operands, stage.scales, step);
      if (step == Slice::steps - 1) on_busy();
      slice_.multiply(fragments);
    }
  }

  DEVICE void clear() {
    slice_.zero();
    isa::sync_last_warps<warps>();  // all have read the last tile's sums
  }

  DEVICE void finish() {
    sums_.write(slice_, warp_);
    isa::sync_last_warps<warps>();
    if (this->first_column < Config::tile_n) sums_.add_up(*this);
  }

 private:
  Slice slice_;
  const int warp_;
  SliceSums<Config>& sums_;
};

}  // namespace pycutlass
