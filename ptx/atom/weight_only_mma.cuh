// A warp's tile of 16-bit floats times a narrow weight, for the mma and simt families. With few
// rows there are too few tiles for every warp, so several may share one, each with a slice of
// every stage's K.
#pragma once
#include "atom/weight_fragment.cuh"
#include "isa/ldmatrix.cuh"
#include "isa/mma.cuh"

namespace pycutlass {

template <class Config, bool has_tensor_cores>
class WeightOnlyMmaAtom
    : public TransposedAccumulators<Config, Config::warp_m, Config::warp_n / 16> {
  using A = typename Config::A;
  static constexpr int units = Config::warp_n / 16, eights = Config::warp_m / 8;

 public:
  using LayoutA = Boxed<OperandTile<A, Config::tile_m, Config::tile_k, true>>;
  static constexpr int steps = Config::warp_k / 32;

  struct Fragments {
    Packed<uint32, 4> a[eights];
    WeightFragment<Config> codes[units];
    WeightScaling<Config> scalings[units];
  };

  DEVICE WeightOnlyMmaAtom(int first_row, int first_column, int first_k)
      : WeightOnlyMmaAtom::TransposedAccumulators(first_row, first_column), first_k_(first_k) {
    this->zero();
  }

  // For a stage whose scales follow its codes.
  DEVICE void load(Fragments& fragments, const char* stage, int step) {
    load(fragments, stage, stage + LayoutA::bytes + Config::weights * CodeTile<Config>::bytes,
         step);
  }

  DEVICE void load(Fragments& fragments, const char* stage, const char* scales, int step) {
    const int lane = isa::lane_index(), k = 32 * step;
    const int start = LayoutA::offset(this->first_row + lane % 8, 2 * first_k_ + lane / 8 * 16);
    const char* line = stage + LayoutA::further(start, 2 * k);
#pragma unroll
    for (int i = 0; i < eights; ++i)
      fragments.a[i] = isa::ldmatrix<false>(line + 8 * i * LayoutA::pitch);

    const char* codes = stage + LayoutA::bytes;
#pragma unroll
    for (int unit = 0; unit < units; ++unit) {
      const UnitPlace<Config> place(this->first_column, unit);
      fragments.codes[unit].load(codes, place, first_k_, k);
      if (WeightScaling<Config>::changes_at(k)) scalings_[unit].load(scales, place, first_k_ + k);
      fragments.scalings[unit] = scalings_[unit];
    }
  }

  DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < 2 * units; ++i) {
      const int sixteen = i / units, unit = i % units;
      uint32 weights[4];
      fragments.codes[unit].convert(weights, sixteen, fragments.scalings[unit]);
#pragma unroll
      for (int eight = 0; eight < eights; ++eight) {
        const uint32* a = fragments.a[eight].at + 2 * sixteen;
        uint32* words = this->words[unit] + 4 * eight;
        float sums[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[j] = isa::bit_cast<float>(words[j]);
        if constexpr (has_tensor_cores) {
          isa::mma_sync<A, A>(sums, weights, {a[0], a[1]});
        } else {
          multiply_by_shuffles(sums, weights, {a[0], a[1]});
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) words[j] = isa::bit_cast<uint32>(sums[j]);
      }
    }
  }

 private:
  // What mma.sync does, on the ordinary cores.
  static DEVICE void multiply_by_shuffles(float (&d)[4], const uint32 (&a)[4],
                                          const uint32 (&b)[2]) {
    const int lane = isa::lane_index();
#pragma unroll 1
    for (int place = 0; place < 4; ++place) {
      const auto from = [&](int quad, uint32 pair) {
        return isa::bit_cast<Packed<A, 2>>(isa::shuffle_xor(pair, lane ^ (4 * quad + place)));
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Packed<A, 2> rows[] = {from(lane / 4, a[2 * half]), from(lane / 4, a[2 * half + 1])};
        const Packed<A, 2> columns[] = {from(lane % 4 * 2, b[half]),
                                        from(lane % 4 * 2 + 1, b[half])};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int sum = i % 4, k = i / 4;
          d[sum] =
              fmaf(isa::widen(rows[sum / 2].at[k]), isa::widen(columns[sum % 2].at[k]), d[sum]);
        }
      }
    }
  }

  const int first_k_;
  WeightScaling<Config> scalings_[units];
};

}  // namespace pycutlass
