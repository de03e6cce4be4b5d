// Walks a warp's sums piece by piece. The atom says which row and column each one is.
#pragma once
#include "epilogue/arithmetic.cuh"
#include "epilogue/column_store.cuh"
#include "epilogue/piece_store.cuh"

namespace pycutlass {

// The last pieces, as many as fit in `spare_registers`, are worked out but held back. A persistent
// kernel sends them once the tensor cores have started on the next tile, if there is one.
template <class Config, class Atom, int spare_registers = 0>
class WarpEpilogue {
  using Rows = typename Atom::Rows;
  static constexpr int weights = Config::gated ? 2 : 1;
  using Columns = Spread<Atom::Columns::extent / weights, Atom::Columns::lanes, Atom::Columns::run>;
  using Pair = typename Arithmetic<Config>::Pair;
  using Out = typename Config::Out;
  using Store = Choose<Config::store_width == StoreWidth::tma_columns,
                       ColumnStore<Out, Config::tile_m, Columns::extent, Config::staging_bytes>,
                       PieceStore<Out, Atom::band_rows, Columns::extent, Config::staging_bytes,
                                  Config::store_width, Config::grouped>>;
  static constexpr int band_slots = Atom::band_rows / Rows::lanes;
  static constexpr int piece_slots = Store::columns / Columns::lanes;
  static constexpr int band_pieces = Store::pieces_across;
  static constexpr int pieces = Rows::slots / band_slots * band_pieces;
  static constexpr int piece_pairs = band_slots * piece_slots / 2;
  static constexpr int held =
      least(+pieces, spare_registers / (piece_pairs * ceil_div(sizeof(Pair), 4)));
  static_assert(piece_slots % Columns::run == 0 && Columns::run % 2 == 0);

  // As bits, so that two narrow results share a register.
  using Piece = isa::Bits<sizeof(Pair)>[piece_pairs];

 public:
  DEVICE WarpEpilogue(const Atom& atom, const EpilogueParameters& parameters, const TensorMap* map,
                      char* staging)
      : atom_(atom), parameters_(parameters), store_(parameters, map, staging) {}

  DEVICE void run(const TileVectors<Config>& vectors, const Tile& tile, bool is_last = true) {
    send_all_held();
    tile_ = tile;
    const Arithmetic<Config> arithmetic(parameters_, vectors, tile);
#pragma unroll
    for (int index = 0; index < pieces - held; ++index) {
      if (held == 0 && !is_inside(index)) break;
      // All the loads come before any store, which the compiler would have to keep them behind.
      Piece piece;
      work_out(piece, index, arithmetic);
      if (is_inside(index)) send(piece, index);
    }
#pragma unroll
    for (int index = pieces - held; index < pieces; ++index) {
      Piece& piece = held_[index - (pieces - held)];
      work_out(piece, index, arithmetic);
      if (is_last && is_inside(index)) send(piece, index);
    }
    unsent_ = is_last ? 0 : held;
  }

  DEVICE bool holds_any() const { return held > 0 && unsent_ > 0; }

  DEVICE void send_one_held() {
    if constexpr (held > 0) {
      if (unsent_ == 0) return;
      if (is_inside(pieces - unsent_)) send(held_[0], pieces - unsent_);
      --unsent_;
      // Registers cannot be indexed at run time, so the queue moves up.
#pragma unroll
      for (int i = piece_pairs; i < held * piece_pairs; ++i) {
        held_[i / piece_pairs - 1][i % piece_pairs] = held_[i / piece_pairs][i % piece_pairs];
      }
    }
  }

  DEVICE void finish() {
    send_all_held();
    store_.drain();
  }

 private:
  DEVICE int top(int index) const {
    return atom_.first_row + index / band_pieces * Atom::band_pitch;
  }
  DEVICE int left(int index) const {
    return atom_.first_column / weights + index % band_pieces * Store::columns;
  }
  DEVICE int row_of(int pair) const {
    return Rows::position(2 * pair / piece_slots, atom_.row_lane);
  }
  DEVICE int column_of(int pair) const {
    return Columns::position(2 * pair % piece_slots, atom_.column_lane);
  }
  DEVICE int row_end() const { return Config::grouped ? tile_.row_end : parameters_.m; }
  // Warps that fill a piece together must agree on this.
  DEVICE bool is_inside(int index) const {
    const int piece_top = Store::rows > Atom::band_rows ? top(index) & -Store::rows : top(index);
    return piece_top < least(+Config::tile_m, row_end() - tile_.row);
  }

  DEVICE void work_out(Piece& piece, int index, const Arithmetic<Config>& arithmetic) const {
#pragma unroll
    for (int pair = 0; pair < piece_pairs; ++pair) {
      const int row_slot = index / band_pieces * band_slots + 2 * pair / piece_slots;
      const int column_slot = index % band_pieces * piece_slots + 2 * pair % piece_slots;
      const int row = top(index) + row_of(pair), column = left(index) + column_of(pair);
      const bool exists = column_slot < Columns::slots;
      piece[pair] = isa::bit_cast<isa::Bits<sizeof(Pair)>>(
          exists ? results(arithmetic, row_slot, column_slot, row, column) : Pair{});
    }
  }

  // A gated tile's two weights take turns every `turn_columns`, so one thread has both sums.
  DEVICE Pair results(const Arithmetic<Config>& arithmetic, int row_slot, int column_slot, int row,
                      int column) const {
    const auto sum = [&](int slot) { return atom_.sum(row_slot, slot); };
    if constexpr (Config::gated) {
      constexpr int turn = Config::turn_columns / Columns::lanes;
      const int gate = column_slot / turn * 2 * turn + column_slot % turn, up = gate + turn;
      using Sums = Packed<typename Atom::Sum, 2>;
      return arithmetic.finish_gated(Sums{sum(gate), sum(gate + 1)}, Sums{sum(up), sum(up + 1)},
                                     row, column);
    } else {
      return arithmetic.finish(sum(column_slot), sum(column_slot + 1), row, column);
    }
  }

  DEVICE void send(const Piece& piece, int index) {
    store_.open();
    if constexpr (Store::takes_squares) {
      const uint32* lower = piece + piece_pairs / 2;
#pragma unroll
      for (int i = 0; i < piece_pairs / 2; i += 2) {
        store_.write_square(8 * i, {piece[i], lower[i], piece[i + 1], lower[i + 1]});
      }
    } else {
#pragma unroll
      for (int pair = 0; pair < piece_pairs; ++pair) {
        store_.write(row_of(pair), column_of(pair), isa::bit_cast<Pair>(piece[pair]));
      }
    }
    store_.close(tile_.out_batch, tile_.row + top(index), tile_.column + left(index),
                 index % band_pieces, row_end());
  }

  DEVICE void send_all_held() {
#pragma unroll 1
    while (holds_any()) send_one_held();
  }

  const Atom& atom_;
  const EpilogueParameters& parameters_;
  Store store_;
  Tile tile_;
  Piece held_[held ? held : 1];
  int unsent_ = 0;
};

}  // namespace pycutlass
