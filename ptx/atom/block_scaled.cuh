// Block-scaled float8: each block of K is summed apart, and then added in times its two scales.
#pragma once
#include "load/scale_stream.cuh"

namespace pycutlass {

// One block's scales, for each of a thread's rows and columns. Any that are left out are 1.
template <class Config, class Rows, class Columns>
class BlockFactors {
  using Stage = StageScales<Config>;

 public:
  template <class Atom>
  DEVICE void load(const Atom& atom, const char* stage, int k) {
    if constexpr (Stage::OfA::exists) {
      constexpr int band_slots = Atom::band_rows / Rows::lanes;
#pragma unroll
      for (int slot = 0; slot < Rows::slots; ++slot) {
        const uint32 row = atom.first_row + slot / band_slots * Atom::band_pitch +
                           Rows::position(slot % band_slots, atom.row_lane);
        // wgmma multiplies 64 rows even of a shorter tile.
        rows_[slot] = Stage::OfA::read(stage, Config::tile_m < 64 ? row % Config::tile_m : row, k);
      }
    }
    if constexpr (Stage::OfWeight::exists) {
#pragma unroll
      for (int slot = 0; slot < Columns::slots; ++slot) {
        const int column =
            atom.first_column / Config::weights + column_of(slot, is_shared ? 0 : atom.column_lane);
        columns_[slot] =
            repeats_the_last(slot)
                ? columns_[most(slot - 1, 0)]
                : Stage::OfWeight::read(stage + Stage::scales_at(weight_of(slot)), column, k);
      }
    }
  }

  DEVICE float add(float sum, float product, int row_slot, int column_slot) const {
    if constexpr (!Stage::exist) {
      return sum + product;
    } else {
      const float row = Stage::OfA::exists ? rows_[row_slot] : 1;
      return fmaf(product, row * (Stage::OfWeight::exists ? columns_[column_slot] : 1), sum);
    }
  }

 private:
  // Whether the lanes of a row share each scale. They then share its product with the row's too.
  static constexpr int granule = Stage::OfWeight::granule;
  static constexpr bool is_shared = granule > 1;
  static constexpr int turn = Config::weights == 1 ? 1 : Config::turn_columns / Columns::lanes;

  static CONSTEXPR int weight_of(int slot) { return slot / turn % Config::weights; }
  static CONSTEXPR int column_of(int slot, int lane) {
    return Columns::position(slot / turn / Config::weights * turn + slot % turn, lane);
  }
  static CONSTEXPR bool repeats_the_last(int slot) {
    return is_shared && slot > 0 && weight_of(slot) == weight_of(slot - 1) &&
           column_of(slot, 0) / granule == column_of(slot - 1, 0) / granule;
  }

  float rows_[Rows::slots], columns_[Columns::slots];
};

// For the multistage families, whose stages each lie within one block.
template <class Config, class Atom>
class BlockScaledAtom : public Atom {
  static_assert(Config::tile_k <= Config::block_k);

 public:
  using Rows = typename Atom::Rows;
  using Columns = typename Atom::Columns;
  using Atom::Atom;

  DEVICE void load(typename Atom::Fragments& fragments, const char* stage, int step) {
    Atom::load(fragments, stage, step);
    if (step == Atom::steps - 1)
      factors_.load(*this, stage + Atom::LayoutA::bytes + Atom::LayoutB::bytes, 0);
  }

  DEVICE void end_stage() {
#pragma unroll
    for (int row = 0; row < Rows::slots; ++row) {
#pragma unroll
      for (int column = 0; column < Columns::slots; ++column) {
        float& product = Atom::accumulator(row, column);
        sums_[row][column] = factors_.add(sums_[row][column], product, row, column);
        product = 0;
      }
    }
  }

  DEVICE float accumulator(int row_slot, int column_slot) const {
    return sums_[row_slot][column_slot];
  }

 private:
  BlockFactors<Config, Rows, Columns> factors_;
  float sums_[Rows::slots][Columns::slots] = {};
};

}  // namespace pycutlass
