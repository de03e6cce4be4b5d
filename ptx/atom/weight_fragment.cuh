// A narrow weight, converted in registers to the type of A.
//
// Only the tensor cores' first operand can come from registers in wgmma, and only their second can
// be as short as eight. So these atoms work out the transposed product: a `unit` of 16 of the
// weight's columns is the first operand, and A's rows are the second.
//
// 8-bit codes lie in the order of K. 4-bit codes lie in runs of 32, as four words: nibble j of word
// t has the code at 8 (j % 4) + 2 t + j / 4, plus 8 if codes are signed. That is what lane t of a
// quad needs, with each pair at one place in the word's two halves.
#pragma once
#include "atom/code_scaling.cuh"
#include "load/code_stream.cuh"
#include "load/scale_stream.cuh"

namespace pycutlass {

// A lane has two neighbouring columns of each unit, as the epilogue wants. The upper half of the
// warp takes them in the other order, or its lines would meet the lower half's in the same banks.
DEVICE bool takes_odd_column_first() { return isa::lane_index() >= 16; }
DEVICE int own_column(int half) {
  return isa::lane_index() / 4 * 2 + (half ^ takes_odd_column_first());
}

// Where a unit's columns are. A gated tile's units take turns between its two weights.
template <class Config>
struct UnitPlace {
  int weight, warp_column, more_columns;

  DEVICE UnitPlace(int first_column, int unit)
      : weight(unit % Config::weights),
        warp_column(first_column / Config::weights),
        more_columns(unit / Config::weights * 16) {}
};

// For each of a lane's two columns of one unit.
template <class Config>
struct WeightScaling {
  using Stage = StageScales<Config>;

  CodeScaling<Config> halves[2];

  static CONSTEXPR bool changes_at(int k) { return k % Config::block_k == 0; }

  DEVICE void load(const char* stage, const UnitPlace<Config>& place, int k) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = place.warp_column + place.more_columns + own_column(half);
      halves[half].set(
          Stage::OfWeight::read(stage + Stage::scales_at(place.weight), column, k),
          Stage::ZeroPoints::read(stage + Stage::zero_points_at(place.weight), column, k));
    }
  }
};

// A lane's codes of one unit, for 32 values of K.
template <class Config>
class WeightFragment {
  using Codes = CodeTile<Config>;
  static constexpr bool has_nibbles = Config::weight_bits == 4;

 public:
  // The stage's K is `warp_k + k`. Only the second is a constant.
  DEVICE void load(const char* stage, const UnitPlace<Config>& place, int warp_k, int k) {
    const char* unit = stage + place.weight * Codes::bytes + place.more_columns * Codes::pitch;
    const int lane_byte = isa::lane_index() % 4 * (has_nibbles ? 4 : 2);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int start = Codes::offset(place.warp_column + own_column(half),
                                      code_bytes<Config>(warp_k) + lane_byte);
#pragma unroll
      for (int i = 0; i < (has_nibbles ? 1 : 4); ++i) {
        const char* source = unit + Codes::further(start, code_bytes<Config>(k) + 8 * i);
        words_[half][i] = isa::load_operand<Choose<has_nibbles, uint32, uint16>>(source);
      }
    }
  }

  // mma.sync's first operand, for the first or the second 16 values of K.
  DEVICE void convert(uint32 (&operand)[4], int sixteen,
                      const WeightScaling<Config>& scaling) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2, pair = 2 * sixteen + i / 2;
      const CodeScaling<Config>& own = scaling.halves[half];
      if constexpr (has_nibbles) {
        operand[i] = own.of_nibbles(words_[half][0] >> 8 * sixteen, pair % 2);
      } else {
        operand[i] = own.of_bytes(words_[half][pair]);
      }
    }
  }

 private:
  uint32 words_[2][has_nibbles ? 1 : 4];
};

// A warp's accumulators of the transposed product, as the epilogue sees them: the right way round.
template <class Config, int rows, int units>
struct TransposedAccumulators {
  using Accumulator = float;
  using Rows = Spread<rows, 4, 2>;
  using Columns = Spread<16 * units, 8, 2>;
  static constexpr int band_rows = least(rows, 16), band_pitch = band_rows,
                       column_lane_bits = 0b11100;

  DEVICE TransposedAccumulators(int first_row, int first_column)
      : first_row(first_row),
        first_column(first_column),
        row_lane(isa::lane_index() % 4),
        column_lane(isa::lane_index() / 4) {}

  DEVICE float accumulator(int row_slot, int column_slot) const {
    const uint32* four = words[column_slot / 2] + row_slot / 2 * 4;
    const uint32 first = four[row_slot % 2], second = four[2 + row_slot % 2];
    const uint32 own = column_slot % 2 == takes_odd_column_first() ? first : second;
    return isa::bit_cast<float>(own) * CodeScaling<Config>::shortfall;
  }

  DEVICE void zero() {
#pragma unroll
    for (int i = 0; i < units * rows / 2; ++i) words[i % units][i / units] = 0;
  }

  const int first_row, first_column, row_lane, column_lane;
  uint32 words[units][rows / 2];  // mma.sync's four for every eight rows
};

}  // namespace pycutlass
