// A warp's complex128 tile on the float64 tensor cores. The halves of four complex values are an
// instruction's eight values of K, and B is turned for each half of the sums.
#pragma once
#include "atom/mma_sync.cuh"

namespace pycutlass {

template <class Config>
class ComplexMmaAtom {
  static constexpr int bands = Config::warp_m / 16;

 public:
  using Accumulator = complex128;
  using LayoutA =
      Swizzled<OperandTile<typename Config::A, Config::tile_m, Config::tile_k, Config::a_k_major>>;
  using LayoutB =
      Swizzled<OperandTile<typename Config::B, Config::tile_n, Config::tile_k, Config::b_k_major>>;
  using Rows = Spread<Config::warp_m, 8, 1>;
  using Columns = Spread<Config::warp_n, 4, 2>;
  static constexpr int band_rows = 16, band_pitch = 16, steps = 2, column_lane_bits = 0b00011;
  static_assert(Config::tile_k == 4 * steps);

  // A value of every eighth row of each operand.
  struct Fragments {
    complex128 a[Config::warp_m / 8], b[Config::warp_n / 8];
  };

  DEVICE ComplexMmaAtom(int first_row, int first_column)
      : first_row(first_row),
        first_column(first_column),
        row_lane(isa::lane_index() / 4),
        column_lane(isa::lane_index() % 4) {}

  DEVICE void load(Fragments& fragments, const char* stage, int step) const {
    load_side<LayoutA>(fragments.a, stage, first_row, step);
    load_side<LayoutB>(fragments.b, stage + LayoutA::bytes, first_column, step);
  }

  DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < Config::warp_n / 8 * 2 * bands; ++i) {
      const int column = i / bands / 2, half = i / bands % 2, band = i % bands;
      const complex128 upper = fragments.a[2 * band], lower = fragments.a[2 * band + 1];
      const complex128 b = fragments.b[column];
      const double from_a[] = {upper.real, lower.real, upper.imaginary, lower.imaginary};
      const double from_b[] = {half ? b.imaginary : b.real, half ? b.real : -b.imaginary};
      isa::mma_sync<double, double>(halves_[half][band][column], from_a, from_b);
    }
  }

  DEVICE Accumulator accumulator(int row_slot, int column_slot) const {
    const int band = row_slot / 2, column = column_slot / 2, i = row_slot % 2 * 2 + column_slot % 2;
    return {halves_[0][band][column][i], halves_[1][band][column][i]};
  }

  const int first_row, first_column, row_lane, column_lane;

 private:
  template <class Layout, int count>
  DEVICE void load_side(complex128 (&values)[count], const char* tile, int first, int step) const {
    const int k = chunk_of_doubles(step), row = first + row_lane;
    tile += Layout::k_major ? Layout::offset(row, 16 * k) : Layout::offset(k, 16 * row);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int further = 8 * i * (Layout::k_major ? Layout::line_bytes : 16);
      values[i] = complex128(isa::load_shared<typename Layout::Element>(tile + further));
    }
  }

  double halves_[2][bands][Config::warp_n / 8][4] = {};
};

}  // namespace pycutlass
