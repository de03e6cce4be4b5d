// Walks a warp's sums piece by piece. The atom says which row and column each one is.
#pragma once
#include "epilogue/arithmetic.cuh"
#include "epilogue/piece_store.cuh"

namespace pycutlass {

template <class Config, class Atom>
using StoreFor = PieceStore<typename Config::Out, Atom::band_rows, Atom::Columns::extent,
                            Config::staging_bytes, Config::store_width>;

template <class Config, class Atom, class Store>
DEVICE void run_epilogue(const Atom& atom, Store& store, const EpilogueParameters& parameters,
                         const TileVectors<Config>& vectors, const Tile& tile) {
  using Rows = typename Atom::Rows;
  using Columns = typename Atom::Columns;
  constexpr int band_slots = Atom::band_rows / Rows::lanes;
  constexpr int piece_slots = Store::columns / Columns::lanes;
  static_assert(piece_slots % Columns::run == 0 && Columns::run % 2 == 0);
  const Arithmetic<Config> arithmetic(parameters, vectors, tile);

#pragma unroll
  for (int band = 0; band < Rows::slots / band_slots; ++band) {
    const int top = atom.first_row + band * Atom::band_pitch;
    if (top >= least(+Config::tile_m, parameters.m - tile.row)) break;
#pragma unroll
    for (int piece = 0; piece < Columns::slots / piece_slots; ++piece) {
      const int left = atom.first_column + piece * Store::columns;
      // All the loads come before any store, which the compiler would have to keep them behind.
      typename Arithmetic<Config>::Pair pairs[band_slots][piece_slots / 2];
#pragma unroll
      for (int i = 0; i < band_slots * piece_slots; i += 2) {
        const int row = i / piece_slots, column = i % piece_slots;
        const int row_slot = band * band_slots + row, column_slot = piece * piece_slots + column;
        pairs[row][column / 2] =
            arithmetic.finish(atom.sum(row_slot, column_slot), atom.sum(row_slot, column_slot + 1),
                              top + Rows::position(row, atom.row_lane),
                              left + Columns::position(column, atom.column_lane));
      }
      store.open();
#pragma unroll
      for (int i = 0; i < band_slots * piece_slots; i += 2) {
        const int row = i / piece_slots, column = i % piece_slots;
        store.write(Rows::position(row, atom.row_lane), Columns::position(column, atom.column_lane),
                    pairs[row][column / 2]);
      }
      store.close(tile.out_batch, tile.row + top, tile.column + left, piece);
    }
  }
}

}  // namespace pycutlass
