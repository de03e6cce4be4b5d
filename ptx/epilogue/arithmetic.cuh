// From accumulators to results, for every kernel. Config::Epilogue is the expression, as a functor
// that pycutlass/codegen/epilogue.py writes; this gives it its inputs and converts what it returns.
#pragma once
#include "epilogue/operations.cuh"
#include "epilogue/tile_vectors.cuh"

namespace pycutlass {

// What an expression may read, for the result at `row` and `even_column + odd` of a tile.
template <class Config, class Vectors>
struct EpilogueInputs {
  using Math = typename Config::Epilogue::Math;

  const EpilogueParameters& parameters;
  const Vectors& vectors;
  const Tile& place;
  int row, even_column, odd;

  template <int index>
  DEVICE Math factor() const {
    return vectors.factors.template read<index>(row, even_column, odd);
  }
  template <int index>
  DEVICE int32 offset() const {
    return vectors.offsets.template read<index>(row, even_column, odd);
  }
  DEVICE Math scalar(int index) const { return parameters.scalars[index].template as<Math>(); }
  DEVICE int32 depth() const { return parameters.k; }

  // Past an edge this reads the edge again, which is cheaper than a branch.
  template <class T>
  DEVICE T tile(int index) const {
    return isa::load_global<T>(
        parameters.tiles[index].at(place.batch, least(place.row + row, parameters.m - 1),
                                   least(place.column + even_column + odd, parameters.n - 1)));
  }
};

template <class Config, class Vectors = TileVectors<Config>>
class Arithmetic {
  using Epilogue = typename Config::Epilogue;
  using Math = typename Epilogue::Math;
  using Out = typename Config::Out;

 public:
  using Pair = Packed<Out, 2>;

  DEVICE Arithmetic(const EpilogueParameters& parameters, const Vectors& vectors, const Tile& tile)
      : parameters_(parameters), vectors_(vectors), tile_(tile), epilogue_(inputs(0, 0, 0)) {}

  // The results at `column`, which is even, and the next. Both count from the tile's corner.
  // Each result has an accumulator for each weight.
  template <class Accumulators>
  DEVICE Pair finish(const Accumulators& first, const Accumulators& second, int row,
                     int column) const {
    auto left = epilogue_(first.at, inputs(row, column, 0));
    auto right = epilogue_(second.at, inputs(row, column, 1));
    if constexpr (is_same<decltype(left), Out>) {
      return {left, right};
    } else {
      return convert_pair<Out>(Math(left), Math(right));
    }
  }

 private:
  DEVICE EpilogueInputs<Config, Vectors> inputs(int row, int even_column, int odd) const {
    return {parameters_, vectors_, tile_, row, even_column, odd};
  }

  const EpilogueParameters& parameters_;
  const Vectors& vectors_;
  const Tile& tile_;
  const Epilogue epilogue_;
};

}  // namespace pycutlass
