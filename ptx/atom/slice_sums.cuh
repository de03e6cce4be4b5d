// Where warps that each had a slice of K meet to add up their accumulators, always in one order.
#pragma once
#include "atom/weight_fragment.cuh"

namespace pycutlass {

template <class Config>
class SliceSums {
  static constexpr int slices = Config::tile_k / Config::warp_k;
  static constexpr int units = Config::tile_n / 16, eights = Config::tile_m / 8;

 public:
  template <class Atom>
  DEVICE void write(const Atom& atom, int slice) {
#pragma unroll
    for (int unit = 0; unit < Config::warp_n / 16; ++unit) {
#pragma unroll
      for (int eight = 0; eight < Config::warp_m / 8; ++eight) {
        const uint32* own = atom.words[unit] + 4 * eight;
        isa::store_shared(at(slice, atom.first_column / 16 + unit, atom.first_row / 8 + eight),
                          Packed<uint32, 4>{own[0], own[1], own[2], own[3]});
      }
    }
  }

  // For the piece of the tile where `sums` lies. It has one unit of each weight.
  template <int rows>
  DEVICE void add_up(TransposedAccumulators<Config, rows, Config::weights>& sums) {
#pragma unroll
    for (int i = 0; i < Config::weights * rows / 8; ++i) {
      const int weight = i % Config::weights, eight = i / Config::weights;
      Packed<float, 4> total{};
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        const auto part = isa::load_shared<Packed<float, 4>>(
            at(slice, sums.first_column / 16 + weight, sums.first_row / 8 + eight));
#pragma unroll
        for (int j = 0; j < 4; ++j) total.at[j] += part.at[j];
      }
#pragma unroll
      for (int j = 0; j < 4; ++j)
        sums.words[weight][4 * eight + j] = isa::bit_cast<uint32>(total.at[j]);
    }
  }

 private:
  DEVICE void* at(int slice, int unit, int eight) {
    return &fours_[slice][unit][eight][isa::lane_index()];
  }

  Packed<uint32, 4> fours_[slices][units][eights][32];
};

struct NoSlices {};

}  // namespace pycutlass
