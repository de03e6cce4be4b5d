// A warpgroup's float32 tile on Hopper's tensor cores. A pass has cut the operands into parts, and
// a stage has a block for each part of 64 values of K.
#pragma once
#include "atom/wgmma_descriptor.cuh"
#include "core/float_parts.cuh"
#include "core/tile.cuh"

namespace pycutlass {

// One slab of 64 rows by the tile's width.
template <class Config>
class PartsWgmmaAtom {
  static constexpr int n = Config::tile_n, steps = 4;

 public:
  static constexpr bool alternates = false, runs_behind = false;
  using Accumulator = float;
  using Rows = Spread<16, 8, 1>;
  using Columns = Spread<n, 4, 2>;
  static constexpr int band_rows = 16, band_pitch = 64, column_lane_bits = 0b00011;

  DEVICE PartsWgmmaAtom(int slab, int warp_in_group)
      : first_row(64 * slab + 16 * warp_in_group),
        row_lane(isa::lane_index() / 4),
        column_lane(isa::lane_index() % 4),
        slab_(slab) {}

  // Tensor cores cut a sum's last bits off, so each stage is added up outside them. The other
  // warpgroup has them meanwhile.
  template <int depth, int a_bytes, int block_bytes, class Callback>
  DEVICE void start(const FullStage& stage, bool, Callback on_busy) {
    static_assert(depth == float_parts);
    const uint32 a = stage.address + slab_ * 64 * 128, b = stage.address + a_bytes;
    uint32 products[n / 2];
    isa::wgmma_fence();
#pragma unroll
    for (int i = 0; i < parts_products * steps; ++i) {
      isa::wgmma<bfloat16, bfloat16, n, false, false>(
          products, wgmma_descriptor<true>(a + part_of_a(i / steps) * block_bytes, i % steps),
          wgmma_descriptor<true>(b + part_of_b(i / steps) * block_bytes, i % steps), i > 0);
    }
    isa::wgmma_commit();
    on_busy();
    isa::wgmma_wait<0>();
    isa::pin_registers(products);
#pragma unroll
    for (int i = 0; i < n / 2; ++i)
      sums_[i] = fmaf(isa::bit_cast<float>(products[i]), parts_product_scale, sums_[i]);
  }

  DEVICE void finish() {}

  DEVICE void clear() {
#pragma unroll
    for (float& sum : sums_) sum = 0;
  }

  DEVICE float& accumulator(int row_slot, int column_slot) {
    return sums_[column_slot / 2 * 4 + row_slot * 2 + column_slot % 2];
  }
  DEVICE float accumulator(int row_slot, int column_slot) const {
    return sums_[column_slot / 2 * 4 + row_slot * 2 + column_slot % 2];
  }

  static constexpr int first_column = 0;
  const int first_row, row_lane, column_lane;

 private:
  int slab_;
  float sums_[n / 2];
};

}  // namespace pycutlass
