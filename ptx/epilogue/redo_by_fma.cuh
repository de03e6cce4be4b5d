// A sum of float32 parts is not finite if it met an infinity, a NaN or a huge value. Such a sum is
// worked out again from the operands, in order and by FMA, so it comes out as the simt family's.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"

namespace pycutlass {

template <class Atom>
class FmaRedo {
  static constexpr int rows = 2, columns = Atom::Columns::slots % 8 ? 2 : 8;  // at a time
  static constexpr int patches_across = Atom::Columns::slots / columns;
  static constexpr int patches = Atom::Rows::slots / rows * patches_across;
  static_assert(Atom::band_rows == 8 * rows);
  using Sums = Packed<float, rows * columns>;

 public:
  // `tile` counts K in float32 values.
  static DEVICE void run(Atom& atom, const Matrix& a, const Matrix& b,
                         const EpilogueParameters& epilogue, const Tile& tile) {
    float nan_if_any = 0;
#pragma unroll
    for (int i = 0; i < patches * rows * columns; ++i)
      nan_if_any = fmaf(sum(atom, i / (rows * columns), i % (rows * columns)), 0, nan_if_any);
    if (nan_if_any != 0) redo(atom, a, b, epilogue, tile);
    isa::sync_warp();  // the instructions that follow need every lane
  }

 private:
  static DEVICE void redo(Atom& atom, const Matrix& a, const Matrix& b,
                          const EpilogueParameters& epilogue, const Tile& tile) {
#pragma unroll 1
    for (int patch = 0; patch < patches; ++patch) {
      const int row =
          tile.row + atom.first_row + patch / patches_across * Atom::band_pitch + atom.row_lane;
      const int column =
          tile.column + atom.first_column +
          Atom::Columns::position(patch % patches_across * columns, atom.column_lane);
      // What lies past an edge may be anything.
      uint32 wanted = 0;
      for_each_sum(atom, patch, [&](float& own, int i) {
        const bool is_inside =
            row + 8 * (i / columns) < epilogue.m && column + step(i % columns) < epilogue.n;
        wanted |= uint32(is_inside && own * 0 != 0) << i;
      });
      if (!wanted) continue;
      const Sums redone = multiply(a, b, epilogue, tile, row, column);
      for_each_sum(atom, patch, [&](float& own, int i) {
        if (wanted >> i & 1) own = redone.at[i];
      });
    }
  }

  static CONSTEXPR int step(int slot) { return Atom::Columns::position(slot, 0); }

  static DEVICE float& sum(Atom& atom, int patch, int i) {
    return atom.accumulator(patch / patches_across * rows + i / columns,
                            patch % patches_across * columns + i % columns);
  }

  // Registers cannot be indexed.
  template <class Visit>
  static DEVICE void for_each_sum(Atom& atom, int patch, Visit visit) {
#pragma unroll
    for (int each = 0; each < patches; ++each) {
      if (each != patch) continue;
#pragma unroll
      for (int i = 0; i < rows * columns; ++i) visit(sum(atom, each, i), i);
    }
  }

  static DEVICE Sums multiply(const Matrix& a, const Matrix& b, const EpilogueParameters& epilogue,
                              const Tile& tile, int row, int column) {
    const char* lines[rows + columns];
#pragma unroll
    for (int i = 0; i < rows + columns; ++i) {
      lines[i] =
          i < rows ? a.at(tile.batch, least(row + 8 * i, epilogue.m - 1), tile.k_begin)
                   : b.at(tile.batch, least(column + step(i - rows), epilogue.n - 1), tile.k_begin);
    }
    Sums sums{};
#pragma unroll 1
    for (int k = 0; k < tile.k_length; ++k) {
      float values[rows + columns];
#pragma unroll
      for (int i = 0; i < rows + columns; ++i) {
        values[i] = isa::load_global<float>(lines[i]);
        lines[i] += (i < rows ? a : b).column_stride;
      }
#pragma unroll
      for (int i = 0; i < rows * columns; ++i)
        sums.at[i] = fmaf(values[i / columns], values[rows + i % columns], sums.at[i]);
    }
    return sums;
  }
};

}  // namespace pycutlass
