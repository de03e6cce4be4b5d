// Walks a warp's accumulators subtile by subtile. The atom says which row and column each one is.
#pragma once
#include "epilogue/arithmetic.cuh"
#include "epilogue/column_store.cuh"
#include "epilogue/subtile_store.cuh"

namespace pycutlass {

// The last subtiles, as many as fit in `spare_registers`, are worked out but held back. A
// persistent kernel sends them once the tensor cores have started on the next tile, if there is
// one.
template <class Config, class Atom, int spare_registers = 0>
class WarpEpilogue {
  using Rows = typename Atom::Rows;
  static constexpr int weights = Config::weights;
  using Columns = Spread<Atom::Columns::extent / weights, Atom::Columns::lanes, Atom::Columns::run>;
  using Pair = typename Arithmetic<Config>::Pair;
  using Pairs = typename Arithmetic<Config>::Pairs;
  using Out = typename Config::Out;
  using Store = Choose<Config::store_width == StoreWidth::tma_columns,
                       ColumnStore<Out, Config::tile_m, Columns::extent, Config::staging_bytes>,
                       SubtileStore<Out, Atom::band_rows, Columns::extent, Config::staging_bytes,
                                    Config::store_width, Config::element_run, Config::grouped>>;
  static constexpr int band_slots = Atom::band_rows / Rows::lanes;
  static constexpr int subtile_slots = Store::columns / Columns::lanes;
  static constexpr int band_subtiles = Store::subtiles_across;
  static constexpr int subtiles = Rows::slots / band_slots * band_subtiles;
  static constexpr int subtile_pairs = band_slots * subtile_slots / 2;
  static constexpr int held =
      least(+subtiles, spare_registers / (subtile_pairs * ceil_div(sizeof(Pair), 4)));
  static_assert(subtile_slots % Columns::run == 0 && Columns::run % 2 == 0);

  // As bits, so that two narrow results share a register.
  using PairBits = Choose<(sizeof(Pair) > 16), Pair, isa::Bits<sizeof(Pair)>>;
  using Subtile = PairBits[subtile_pairs];
  using Reducing = WarpReductions<typename Config::Epilogue::Reductions,
                                  Spread<Atom::band_rows, Rows::lanes, Rows::run>,
                                  Spread<Store::columns, Columns::lanes, Columns::run>,
                                  0b11111 ^ Atom::column_lane_bits, Atom::column_lane_bits>;
  static constexpr int matrices = Config::Epilogue::matrices;
  static_assert(held == 0 || (matrices == 1 && !Reducing::needed));

 public:
  DEVICE WarpEpilogue(const Atom& atom, const EpilogueParameters& parameters, const TensorMap* map,
                      char* staging)
      : atom_(atom), parameters_(parameters), store_(parameters, map, staging) {}

  DEVICE void run(const TileVectors<Config>& vectors, const Tile& tile, bool is_last = true) {
    send_all_held();
    tile_ = tile;
    const Arithmetic<Config> arithmetic(parameters_, vectors, tile);
    Reducing reducing;
#pragma unroll
    for (int index = 0; index < subtiles - held; ++index) {
      if (held == 0 && !is_inside(index)) break;
      // All the loads come before any store, which the compiler would have to keep them behind.
      Subtile subtile;
      work_out(subtile, index, arithmetic, reducing);
      if (matrices > 0 && is_inside(index)) send(subtile, index);
    }
#pragma unroll
    for (int index = subtiles - held; index < subtiles; ++index) {
      Subtile& subtile = held_[index - (subtiles - held)];
      work_out(subtile, index, arithmetic, reducing);
      if (is_last && is_inside(index)) send(subtile, index);
    }
    unsent_ = is_last ? 0 : held;
  }

  DEVICE bool holds_any() const { return held > 0 && unsent_ > 0; }

  DEVICE void send_one_held() {
    if constexpr (held > 0) {
      if (unsent_ == 0) return;
      if (is_inside(subtiles - unsent_)) send(held_[0], subtiles - unsent_);
      --unsent_;
      // Registers cannot be indexed at run time, so the queue moves up.
#pragma unroll
      for (int i = subtile_pairs; i < held * subtile_pairs; ++i) {
        held_[i / subtile_pairs - 1][i % subtile_pairs] =
            held_[i / subtile_pairs][i % subtile_pairs];
      }
    }
  }

  DEVICE void finish() {
    send_all_held();
    store_.drain();
  }

 private:
  DEVICE int top(int index) const {
    return atom_.first_row + index / band_subtiles * Atom::band_pitch;
  }
  DEVICE int left(int index) const {
    return atom_.first_column / weights + index % band_subtiles * Store::columns;
  }
  DEVICE int row_of(int pair) const {
    return Rows::position(2 * pair / subtile_slots, atom_.row_lane);
  }
  DEVICE int column_of(int pair) const {
    return Columns::position(2 * pair % subtile_slots, atom_.column_lane);
  }
  DEVICE int row_end() const { return Config::grouped ? tile_.row_end : parameters_.m; }
  // Warps that fill a subtile together must agree on this.
  DEVICE bool is_inside(int index) const {
    const int subtile_top = Store::rows > Atom::band_rows ? top(index) & -Store::rows : top(index);
    return subtile_top < least(+Config::tile_m, row_end() - tile_.row);
  }

  // It leaves the first matrix's results in `subtile`, and sends all others on their way.
  DEVICE void work_out(Subtile& subtile, int index, const Arithmetic<Config>& arithmetic,
                       Reducing& reducing) const {
    const int first_slot = index % band_subtiles * subtile_slots;
    Pairs pairs[subtile_pairs]{};
#pragma unroll
    for (int pair = 0; pair < subtile_pairs; ++pair) {
      const int band_slot = 2 * pair / subtile_slots, subtile_slot = 2 * pair % subtile_slots;
      const int row_slot = index / band_subtiles * band_slots + band_slot;
      const int column_slot = first_slot + subtile_slot;
      if (column_slot < Columns::slots) {
        pairs[pair] = arithmetic.finish(
            accumulators(row_slot, column_slot), accumulators(row_slot, column_slot + 1),
            top(index) + row_of(pair), left(index) + column_of(pair), [&](int odd, auto... values) {
              reducing.take(band_slot, subtile_slot + odd, values...);
            });
      }
      subtile[pair] = isa::bit_cast<PairBits>(pairs[pair].at[0]);
    }
#pragma unroll
    for (int pair = 0; pair < subtile_pairs * (matrices > 1); ++pair) {
      const int row = top(index) + row_of(pair), column = left(index) + column_of(pair);
      if (first_slot + 2 * pair % subtile_slots < Columns::slots && tile_.row + row < row_end())
        arithmetic.store_further(pairs[pair], row, column, parameters_.n - tile_.column - column);
    }
    const Band band{parameters_,     tile_.batch,    tile_.row + top(index), tile_.column + left(0),
                    Columns::extent, atom_.row_lane, atom_.column_lane};
    reducing.end_subtile(band, index % band_subtiles * Store::columns);
    if (index % band_subtiles == band_subtiles - 1) reducing.end_band(band);
  }

  // A gated tile's two weights take turns every `turn_columns`, so one thread has both of a
  // result's accumulators.
  DEVICE auto accumulators(int row_slot, int column_slot) const {
    Packed<typename Atom::Accumulator, weights> own;
    constexpr int turn = Config::turn_columns / Columns::lanes;
#pragma unroll
    for (int weight = 0; weight < weights; ++weight) {
      const int slot = (column_slot / turn * weights + weight) * turn + column_slot % turn;
      own.at[weight] = atom_.accumulator(row_slot, slot);
    }
    return own;
  }

  DEVICE void send(const Subtile& subtile, int index) {
    store_.open();
    if constexpr (Store::takes_squares && !Config::converts_weights) {
      const uint32* lower = subtile + subtile_pairs / 2;
#pragma unroll
      for (int i = 0; i < subtile_pairs / 2; i += 2) {
        store_.write_square(8 * i, {subtile[i], lower[i], subtile[i + 1], lower[i + 1]});
      }
    } else {
#pragma unroll
      for (int pair = 0; pair < subtile_pairs; ++pair) {
        store_.write(row_of(pair), column_of(pair), isa::bit_cast<Pair>(subtile[pair]));
      }
    }
    store_.close(tile_.out_batch, tile_.row + top(index), tile_.column + left(index),
                 index % band_subtiles, row_end());
  }

  DEVICE void send_all_held() {
#pragma unroll 1
    while (holds_any()) send_one_held();
  }

  const Atom& atom_;
  const EpilogueParameters& parameters_;
  Store store_;
  Tile tile_;
  Subtile held_[held ? held : 1];
  int unsent_ = 0;
};

}  // namespace pycutlass
