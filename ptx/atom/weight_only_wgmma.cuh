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
  static constexpr int turn = 4, instructions = Config::tile_k / 16 * slabs;
  static_assert(slabs <= 2 && instructions % (2 * turn) == 0);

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
    for (int start = 0; start < instructions; start += turn) {
      auto& weights = weights_[start / turn % 2];
      isa::wgmma_wait<1>();
      if (start == turn) on_busy();
#pragma unroll
      for (int i = 0; i < turn; ++i) {
        const int own = fragment_of(i);
        fragments_[own].convert(weights[i], k_of(i) / 16 % 2, scalings_[own]);
        isa::pin_registers(weights[i]);
      }
      if (start + turn < instructions) load(codes, stage.scales, start + turn);
      isa::wgmma_fence();
#pragma unroll
      for (int i = 0; i < turn; ++i) {
        const int k = k_of(start + i);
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
  static CONSTEXPR int k_of(int instruction) { return instruction / slabs * 16; }
  // A turn has two fragments: one of each slab, or two of a lone one.
  static CONSTEXPR int fragment_of(int i) { return slabs == 2 ? i % 2 : i / 2; }

  DEVICE void load(const char* codes, const char* scales, int start) {
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      const UnitPlace<Config> place(this->first_column, own % slabs);
      const int k = k_of(start) + own / slabs * 32;
      fragments_[own].load(codes, place, 0, k);
      if (WeightScaling<Config>::changes_at(k)) {
        scalings_[own].load(scales, place, k);
      } else if (slabs == 1) {
        scalings_[own] = scalings_[1 - own];
      }
    }
  }

  WeightFragment<Config> fragments_[2];
  WeightScaling<Config> scalings_[2];
  uint32 weights_[2][turn][4];
};

}  // namespace pycutlass
