// A warp's complex128 tile on the float64 tensor cores. A value of A is the real matrix that it
// stands for, (re, -im; im, re), so an instruction has eight rows of it and four values of K.
#pragma once
#include "atom/mma_sync.cuh"

namespace pycutlass {

template <class Config>
class ComplexMmaAtom {
  static constexpr int rows = Config::warp_m / 8, columns = Config::warp_n / 8;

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
    complex128 a[rows], b[columns];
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

  // In this form the loads leave B, and half of A, in the registers that the instruction wants.
  DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < rows * columns; ++i) {
      const complex128 a = fragments.a[i / columns], b = fragments.b[i % columns];
      const double from_a[] = {a.real, a.imaginary, negated(a.imaginary), a.real};
      const double from_b[] = {b.real, b.imaginary};
      isa::mma_sync<double, double>(sums_[i / columns][i % columns], from_a, from_b);
    }
  }

  DEVICE Accumulator accumulator(int row_slot, int column_slot) const {
    const auto& sums = sums_[row_slot][column_slot / 2];
    return {sums[column_slot % 2], sums[2 + column_slot % 2]};
  }

  const int first_row, first_column, row_lane, column_lane;

 private:
  // A minus sign would be a float64 instruction, which holds the tensor cores up.
  static DEVICE double negated(double value) {
    auto words = isa::bit_cast<Packed<uint32, 2>>(value);
    words.at[1] ^= 1u << 31;
    return isa::bit_cast<double>(words);
  }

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

  double sums_[rows][columns][4] = {};
};

}  // namespace pycutlass
