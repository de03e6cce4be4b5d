// A warp's tile on the tensor cores of sm_80 and later, fed from registers.
#pragma once
#include "core/numeric.cuh"
#include "core/shared_tile.cuh"
#include "core/tile.cuh"
#include "isa/ldmatrix.cuh"
#include "isa/mma.cuh"

namespace pycutlass {

// Any order of K serves if A and B agree. Of eight 16-byte chunks, a lane takes 0, 2, 5 or 7, and
// in the second step the one beside it: that meets no bank twice in either layout.
DEVICE int chunk_of_doubles(int step) {
  const int place = isa::lane_index() % 4;
  return (2 * place + place / 2) ^ step;
}

// `rows` of an operand for one step, as four registers for every 16 rows. Each register covers
// half of those rows and half of the step's K; A and B want the quarters in different orders.
template <class Layout, int rows, bool is_a>
struct MmaFragment {
  using T = typename Layout::Element;
  using Register = Choose<is_same<T, double>, double, uint32>;
  static constexpr int step_k = 8 * sizeof(Register) / sizeof(T);

  Register at[rows / 16][4];

  DEVICE void load(const char* tile, int first_row, int step) {
#pragma unroll
    for (int i = 0; i < rows / 16; ++i) {
      if constexpr (is_same<T, double>) {
        load_doubles(at[i], tile, first_row, 16 * i, step);
      } else if constexpr (sizeof(T) == 4 && !Layout::k_major) {
        load_words(at[i], tile, first_row, 16 * i, step);
      } else {
        load_matrices(at[i], tile, first_row, 16 * i, step);
      }
    }
  }

 private:
  static DEVICE int row_half(int quarter) { return is_a ? quarter % 2 : quarter / 2; }
  static DEVICE int k_half(int quarter) { return is_a ? quarter / 2 : quarter % 2; }

  // `row` and `k` differ by lane. The constant `more_` parts are kept out of the swizzle where
  // they are whole periods of it, so that they become an instruction's offset.
  static DEVICE const char* address(const char* tile, int row, int more_rows, int k, int more_k) {
    if constexpr (Layout::k_major) {
      return tile + Layout::offset(row, (k + more_k) * sizeof(T)) + more_rows * Layout::line_bytes;
    } else {
      return tile + Layout::offset(k, (row + more_rows) * sizeof(T)) + more_k * Layout::line_bytes;
    }
  }

  static DEVICE void load_matrices(uint32 (&registers)[4], const char* tile, int first_row,
                                   int more_rows, int step) {
    static_assert(Layout::k_major || sizeof(T) == 2);
    const int quarter = isa::lane_index() / 8, line = isa::lane_index() % 8;
    const int row = first_row + 8 * row_half(quarter) + (Layout::k_major ? line : 0);
    const int k = step_k / 2 * k_half(quarter) + (Layout::k_major ? 0 : line);
    const auto words =
        isa::ldmatrix<!Layout::k_major>(address(tile, row, more_rows, k, step * step_k));
#pragma unroll
    for (int i = 0; i < 4; ++i) registers[i] = rounded(words.at[i]);
  }

  // ldmatrix transposes 16-bit units only.
  static DEVICE void load_words(uint32 (&registers)[4], const char* tile, int first_row,
                                int more_rows, int step) {
    const int row = first_row + isa::lane_index() / 4, k = isa::lane_index() % 4;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      registers[quarter] = rounded(isa::load_shared<uint32>(address(
          tile, row, more_rows + 8 * row_half(quarter), k, step * step_k + 4 * k_half(quarter))));
    }
  }

  static DEVICE uint32 rounded(uint32 word) {
    return is_same<T, tfloat32> ? isa::round_to_tf32(word) : word;
  }

  static DEVICE void load_doubles(double (&registers)[4], const char* tile, int first_row,
                                  int more_rows, int step) {
    static_assert(Layout::k == 16);
    const int row = first_row + isa::lane_index() / 4, k = 2 * chunk_of_doubles(step);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const int rows_on = more_rows + 8 * row_half(quarter);
      if constexpr (Layout::k_major) {
        const auto pair = isa::load_shared<Packed<double, 2>>(address(tile, row, rows_on, k, 0));
        registers[quarter] = pair.at[k_half(quarter)];
      } else {
        registers[quarter] =
            isa::load_shared<double>(address(tile, row, rows_on, k + k_half(quarter), 0));
      }
    }
  }
};

template <class Config>
class MmaAtom {
  using A = typename Config::A;
  using B = typename Config::B;

 public:
  using Accumulator = AccumulatorOf<A>;
  using LayoutA = Swizzled<OperandTile<A, Config::tile_m, Config::tile_k, Config::a_k_major>>;
  using LayoutB = Swizzled<OperandTile<B, Config::tile_n, Config::tile_k, Config::b_k_major>>;
  using Rows = Spread<Config::warp_m, 8, 1>;
  using Columns = Spread<Config::warp_n, 4, 2>;
  static constexpr int band_rows = 16, band_pitch = 16, column_lane_bits = 0b00011;

  struct Fragments {
    MmaFragment<LayoutA, Config::warp_m, true> a;
    MmaFragment<LayoutB, Config::warp_n, false> b;
  };
  static constexpr int steps = Config::tile_k / decltype(Fragments::a)::step_k;

  DEVICE MmaAtom(int first_row, int first_column)
      : first_row(first_row),
        first_column(first_column),
        row_lane(isa::lane_index() / 4),
        column_lane(isa::lane_index() % 4) {}

  DEVICE void load(Fragments& fragments, const char* stage, int step) const {
    fragments.a.load(stage, first_row, step);
    fragments.b.load(stage + LayoutA::bytes, first_column, step);
  }

  DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int column = 0; column < Config::warp_n / 8; ++column) {
      const auto& sixteen = fragments.b.at[column / 2];
      const typename decltype(Fragments::b)::Register b[2] = {sixteen[column % 2 * 2],
                                                              sixteen[column % 2 * 2 + 1]};
#pragma unroll
      for (int row = 0; row < Config::warp_m / 16; ++row) {
        if constexpr (Config::promote) {
          // float8 sums keep few bits inside the tensor core, so each is added up outside it.
          Accumulator product[4] = {};
          isa::mma_sync<A, B>(product, fragments.a.at[row], b);
#pragma unroll
          for (int i = 0; i < 4; ++i) accumulators_[row][column][i] += product[i];
        } else {
          isa::mma_sync<A, B>(accumulators_[row][column], fragments.a.at[row], b);
        }
      }
    }
  }

  DEVICE Accumulator accumulator(int row_slot, int column_slot) const {
    return accumulators_[row_slot / 2][column_slot / 2][row_slot % 2 * 2 + column_slot % 2];
  }

  DEVICE Accumulator& accumulator(int row_slot, int column_slot) {
    return accumulators_[row_slot / 2][column_slot / 2][row_slot % 2 * 2 + column_slot % 2];
  }

  const int first_row, first_column, row_lane, column_lane;

 private:
  Accumulator accumulators_[Config::warp_m / 16][Config::warp_n / 8][4] = {};
};

}  // namespace pycutlass
