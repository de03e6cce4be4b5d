// A thread-level tile on the ordinary cores: dp4a for 8-bit integers, FMA for floats.
#pragma once
#include "core/numeric.cuh"
#include "core/runs.cuh"
#include "core/shared_tile.cuh"
#include "core/tile.cuh"
#include "isa/dp4a.cuh"

namespace pycutlass {

// One thread's share of an operand for one step: `depth` units of K for each of its slots.
// A unit is what one instruction takes: four packed bytes, or one float.
template <class Layout, class Side, int depth>
struct SimtFragment {
  using T = typename Layout::Element;
  using Unit = Choose<is_integer<T>, uint32, AccumulatorOf<T>>;
  static constexpr int unit_k = is_integer<T> ? 4 : 1;

  Unit at[Side::slots][depth];

  DEVICE void load(const char* tile, int first_row, int step) {
    const int k = step * depth * unit_k;
#pragma unroll
    for (int slot = 0; slot < Side::slots; slot += Layout::k_major ? 1 : Side::run) {
      const int row = first_row + Side::position(slot, 0);
      if constexpr (Layout::k_major) {
        load_along_k(slot, tile + Layout::offset(row, k * sizeof(T)));
      } else {
#pragma unroll
        for (int unit = 0; unit < depth; ++unit) {
          load_across_k(slot, unit, tile + Layout::offset(k + unit * unit_k, row * sizeof(T)));
        }
      }
    }
  }

 private:
  DEVICE void load_along_k(int slot, const char* source) {
    const auto units = isa::load_shared<Packed<Choose<is_integer<T>, uint32, T>, depth>>(source);
#pragma unroll
    for (int unit = 0; unit < depth; ++unit) at[slot][unit] = widen_to<Unit>(units.at[unit]);
  }

  DEVICE void load_across_k(int slot, int unit, const char* source) {
    if constexpr (is_integer<T>) {
      // Each word has one K of four rows, and dp4a wants four K of one row: transpose 4x4 bytes.
      uint32 k[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) k[i] = isa::load_shared<uint32>(source + i * Layout::pitch);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32 early = isa::permute_bytes(k[0], k[1], half ? 0x7362 : 0x5140);
        const uint32 late = isa::permute_bytes(k[2], k[3], half ? 0x7362 : 0x5140);
        at[slot + 2 * half][unit] = isa::permute_bytes(early, late, 0x5410);
        at[slot + 2 * half + 1][unit] = isa::permute_bytes(early, late, 0x7632);
      }
    } else {
      const auto rows = load_shared_run<T, Side::run>(source);
#pragma unroll
      for (int i = 0; i < Side::run; ++i) at[slot + i][unit] = widen_to<Unit>(rows.at[i]);
    }
  }
};

template <class Config>
class SimtAtom {
  using A = typename Config::A;
  using B = typename Config::B;
  // One load's worth of rows, where a line runs across them. K-major runs are the shortest that
  // the epilogue takes, which also spreads the padded lines over the banks.
  static constexpr int load_run = sizeof(A) >= 8 ? 2 : 4;

 public:
  using Accumulator = AccumulatorOf<A>;
  using LayoutA = Padded<OperandTile<A, Config::tile_m, Config::tile_k, Config::a_k_major>>;
  using LayoutB = Padded<OperandTile<B, Config::tile_n, Config::tile_k, Config::b_k_major>>;
  using Rows = Spread<Config::warp_m, 8, Config::a_k_major ? 1 : load_run>;
  using Columns = Spread<Config::warp_n, 4, Config::b_k_major ? 2 : load_run>;
  static constexpr int band_rows = 32, band_pitch = 32, column_lane_bits = 0b00110;

  struct Fragments {
    SimtFragment<LayoutA, Rows, Config::step_depth> a;
    SimtFragment<LayoutB, Columns, Config::step_depth> b;
  };
  static constexpr int steps = Config::tile_k / (Config::step_depth * (is_integer<A> ? 4 : 1));

  // Lanes 0 and 1 share a column and lanes 0 and 2 a row: only then do wide loads broadcast.
  DEVICE SimtAtom(int first_row, int first_column)
      : first_row(first_row),
        first_column(first_column),
        row_lane(isa::lane_index() / 8 * 2 + isa::lane_index() % 2),
        column_lane(isa::lane_index() / 2 % 4) {}

  DEVICE void load(Fragments& fragments, const char* stage, int step) const {
    fragments.a.load(stage, first_row + row_lane * Rows::run, step);
    fragments.b.load(stage + LayoutA::bytes, first_column + column_lane * Columns::run, step);
  }

  // A bank of registers gives one operand a cycle, so neighbouring instructions must share one of
  // their three. They go along a row and back along the next, and a complex value counts as two.
  DEVICE void multiply(const Fragments& fragments) {
    constexpr int halves = 1 + is_complex<A>, width = halves * Columns::slots;
#pragma unroll
    for (int unit = 0; unit < Config::step_depth; ++unit) {
#pragma unroll
      for (int row = 0; row < halves * Rows::slots; ++row) {
#pragma unroll
        for (int i = 0; i < width; ++i) {
          const int column = row % 2 ? width - 1 - i : i;
          const auto a = fragments.a.at[row / halves][unit];
          const auto b = fragments.b.at[column / halves][unit];
          Accumulator& sum = accumulators_[row / halves][column / halves];
          if constexpr (is_integer<A>) {
            sum = isa::dp4a<A, B>(a, b, sum);
          } else if constexpr (is_complex<A>) {
            sum = multiply_add_halves(a, row % 2, b, column % 2, sum);
          } else {
            sum = multiply_add(a, b, sum);
          }
        }
      }
    }
  }

  DEVICE Accumulator accumulator(int row_slot, int column_slot) const {
    return accumulators_[row_slot][column_slot];
  }

  DEVICE Accumulator& accumulator(int row_slot, int column_slot) {
    return accumulators_[row_slot][column_slot];
  }

  const int first_row, first_column, row_lane, column_lane;

 private:
  Accumulator accumulators_[Rows::slots][Columns::slots] = {};
};

}  // namespace pycutlass
