// A warpgroup's tile of 16-bit floats times a narrow weight, which is wgmma's register operand.
#pragma once
#include "atom/weight_fragment.cuh"
#include "atom/wgmma_descriptor.cuh"

namespace pycutlass {

// All the tile's rows by `slabs` of 64 columns. Each warp has one unit of every slab, and its units
// are neighbours. It works in turns of four instructions, and converts one turn's weights while the
// tensor cores read those of the turn before.
template <class Config, int slabs>
class WeightOnlyWgmmaAtom : public TransposedAccumulators<Config, Config::tile_m, slabs> {
  static constexpr int turn_k = 64 / slabs, turns = Config::tile_k / turn_k;
  static_assert(slabs <= 2 && turns % 2 == 0);

 public:
  static constexpr bool runs_behind = true, alternates = false;

  DEVICE WeightOnlyWgmmaAtom(int first_slab, int warp_in_group)
      : WeightOnlyWgmmaAtom::TransposedAccumulators(0,
                                                    64 * first_slab + 16 * slabs * warp_in_group) {
#if __CUDACC_VER_MAJOR__ == 12
    this->zero();  // see WgmmaAtom
#endif
  }

  // As WgmmaAtom's. The stage has `depth` blocks of A, and then the codes.
  template <int depth, int a_bytes, int, class Callback>
  DEVICE void start(const FullStage& stage, bool first, Callback on_busy) {
    const char* codes = stage.operands + depth * a_bytes;
    load(codes, stage.scales, 0);
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      auto& weights = weights_[turn % 2];
      isa::wgmma_wait<1>();
      if (turn == 1) on_busy();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        fragments_[i % 2].convert(weights[i], i / 2, fragment_scalings_[i % 2]);
        isa::pin_registers(weights[i]);
      }
      if (turn + 1 < turns) load(codes, stage.scales, turn + 1);
      isa::wgmma_fence();
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int i = slabs == 2 ? j : j % 2 * 2 + j / 2;  // in the order of K
        const int k = k_of(turn, i % 2) + i / 2 * 16;
        const uint64 a = wgmma_descriptor<true>(stage.address + k / 64 * a_bytes, k % 64 / 16);
        isa::wgmma<typename Config::A, Config::tile_m>(this->words[i % slabs], weights[i], a,
                                                       !first || k > 0);
      }
      isa::wgmma_commit();
    }
  }

  DEVICE void clear() {}

  DEVICE void finish() {
    isa::wgmma_wait<0>();
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) isa::pin_registers(this->words[slab]);
  }

 private:
  // A turn has two fragments: one of each slab, or two of a lone one.
  static CONSTEXPR int k_of(int turn, int fragment) {
    return turn * turn_k + fragment / slabs * 32;
  }

  DEVICE void load(const char* codes, const char* scales, int turn) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const UnitPlace<Config> place(this->first_column, i % slabs);
      const int k = k_of(turn, i);
      fragments_[i].load(codes, place, 0, k);
      if (WeightScaling<Config>::changes_at(k)) scalings_[i % slabs].load(scales, place, k);
      fragment_scalings_[i] = scalings_[i % slabs];
    }
  }

  WeightFragment<Config> fragments_[2];
  WeightScaling<Config> scalings_[slabs], fragment_scalings_[2];
  uint32 weights_[2][4][4];
};

}  // namespace pycutlass
