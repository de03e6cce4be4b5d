// From accumulators to results, for every kernel. Config::Epilogue is the expression, as a functor
// that pycutlass/codegen/epilogue.py writes; this gives it its inputs and converts what it returns.
#pragma once
#include "epilogue/reductions.cuh"
#include "epilogue/tile_vectors.cuh"
#include "epilogue/ufuncs.cuh"

namespace pycutlass {

// What an expression may read, for the result at `row` and `even_column + odd` of a tile.
template <class Config, class Vectors>
struct EpilogueInputs {
  const EpilogueParameters& parameters;
  const Vectors& vectors;
  const Tile& place;
  int row, even_column, odd;

  template <class List, int index>
  DEVICE auto vector() const {
    return vectors.template of<List>().template read<index>(row, even_column, odd);
  }
  template <class T>
  DEVICE T scalar(int index) const {
    return parameters.scalars[index].template as<T>();
  }
  DEVICE int32 depth() const { return parameters.k; }

  // Past an edge this reads the edge again, which is cheaper than a branch.
  template <class T>
  DEVICE T tile(int index) const {
    return isa::load_global<T>(
        parameters.tiles[index].at(place.batch, least(place.row + row, parameters.m - 1),
                                   least(place.column + even_column + odd, parameters.n - 1)));
  }
};

struct Ignore {
  template <class... Values>
  DEVICE void operator()(Values...) const {}
};

template <class Config, class Vectors = TileVectors<Config>>
class Arithmetic {
  using Epilogue = typename Config::Epilogue;
  using Value = typename Epilogue::Value;
  using Out = typename Config::Out;
  static constexpr int matrices = Epilogue::matrices;

 public:
  using Pair = Packed<Out, 2>;
  struct Pairs {
    Pair at[most(+matrices, 1)];
  };

  DEVICE Arithmetic(const EpilogueParameters& parameters, const Vectors& vectors, const Tile& tile)
      : parameters_(parameters), vectors_(vectors), tile_(tile), epilogue_(inputs(0, 0, 0)) {}

  // Each matrix's results at `column`, which is even, and the next. Both count from the tile's
  // corner. Each result has an accumulator for each weight. `reduce(odd, values...)` gets what the
  // reductions take in.
  template <class Accumulators, class Reduce = Ignore>
  DEVICE Pairs finish(const Accumulators& first, const Accumulators& second, int row, int column,
                      Reduce reduce = {}) const {
    Value left[most(+matrices, 1)], right[most(+matrices, 1)];
    epilogue_(first.at, inputs(row, column, 0), left,
              [&](auto... values) { reduce(0, values...); });
    epilogue_(second.at, inputs(row, column, 1), right,
              [&](auto... values) { reduce(1, values...); });
    Pairs pairs{};
#pragma unroll
    for (int i = 0; i < matrices; ++i) pairs.at[i] = converted(left[i], right[i]);
    return pairs;
  }

  // The first matrix has the kernel's own way out. Any others leave straight from registers.
  DEVICE void store_further(const Pairs& pairs, int row, int column, int columns_left) const {
    if constexpr (matrices > 1) {
#pragma unroll
      for (int i = 1; i < matrices; ++i) {
        const Matrix& matrix = parameters_.further[i - 1];
        char* target = matrix.at(tile_.batch, tile_.row + row, tile_.column + column);
        const bool is_aligned =
            matrix.column_stride == sizeof(Out) && uint64(target) % sizeof(Pair) == 0;
        if (columns_left > 1 && is_aligned) {
          isa::store_global(target, pairs.at[i]);
        } else {
          if (columns_left > 0) isa::store_global(target, pairs.at[i].at[0]);
          if (columns_left > 1) isa::store_global(target + matrix.column_stride, pairs.at[i].at[1]);
        }
      }
    }
  }

 private:
  static DEVICE Pair converted(Value left, Value right) {
    if constexpr (is_same<Value, Out>) {
      return {left, right};
    } else {
      using Wide = Choose<is_same<Value, int32>, typename Epilogue::Math, Value>;
      return convert_pair<Out>(Wide(left), Wide(right));
    }
  }

  DEVICE EpilogueInputs<Config, Vectors> inputs(int row, int even_column, int odd) const {
    return {parameters_, vectors_, tile_, row, even_column, odd};
  }

  const EpilogueParameters& parameters_;
  const Vectors& vectors_;
  const Tile& tile_;
  const Epilogue epilogue_;
};

}  // namespace pycutlass
