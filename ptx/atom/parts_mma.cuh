// A warp's float32 tile on the tensor cores, with each fragment cut into parts in registers.
#pragma once
#include "atom/mma_sync.cuh"
#include "core/float_parts.cuh"

namespace pycutlass {

template <class Config>
class PartsMmaAtom : public MmaAtom<Config> {
  using Base = MmaAtom<Config>;
  static constexpr int columns = Config::warp_n / 8;

 public:
  using Base::Base;

  // An instruction takes twice as much of K in bfloat16. Any order serves, as A and B agree.
  struct Fragments {
    typename Base::Fragments halves[2];
  };
  static constexpr int steps = Base::steps / 2;

  DEVICE void load(Fragments& fragments, const char* stage, int step) const {
    Base::load(fragments.halves[0], stage, 2 * step);
    Base::load(fragments.halves[1], stage, 2 * step + 1);
  }

  DEVICE void multiply(const Fragments& fragments) {
    uint32 b[float_parts][columns][2];
#pragma unroll
    for (int i = 0; i < 2 * columns; ++i) {
      const auto& words = fragments.halves[i % 2].b.at[i / 4];
      const auto parts = parts_of_words(words[i & 2], words[(i & 2) + 1]);
#pragma unroll
      for (int part = 0; part < float_parts; ++part) b[part][i / 2][i % 2] = parts.at[part];
    }
#pragma unroll
    for (int row = 0; row < Config::warp_m / 16; ++row) {
      uint32 a[float_parts][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto& words = fragments.halves[i / 2].a.at[row];
        const auto parts = parts_of_words(words[i % 2], words[i % 2 + 2]);
#pragma unroll
        for (int part = 0; part < float_parts; ++part) a[part][i] = parts.at[part];
      }
      add_band(row, a, b);
    }
  }

 private:
  static DEVICE PartPairs parts_of_words(uint32 first, uint32 second) {
    return parts_of(isa::bit_cast<float>(first), isa::bit_cast<float>(second));
  }

  // Tensor cores cut a sum's last bits off, so only short sums are left to them.
  DEVICE void add_band(int row, const uint32 (&a)[float_parts][4],
                       const uint32 (&b)[float_parts][columns][2]) {
    float products[columns][4] = {};
#pragma unroll
    for (int i = 0; i < parts_products * columns; ++i) {
      isa::mma_sync<bfloat16, bfloat16>(products[i % columns], a[part_of_a(i / columns)],
                                        b[part_of_b(i / columns)][i % columns]);
    }
#pragma unroll
    for (int i = 0; i < 4 * columns; ++i) {
      float& sum = this->accumulator(2 * row + i / 2 % 2, i / 4 * 2 + i % 2);
      sum = fmaf(products[i / 4][i % 4], parts_product_scale, sum);
    }
  }
};

}  // namespace pycutlass
