// From sums to results: the one place that every kernel's epilogue is worked out.
//
//   acc = (a - zero_point_a) @ (b - zero_point_b)
//   y   = activation(scale_a * scale_b * acc + beta * c + bias)     alpha is part of scale_a
//   d   = convert(y / out_scale) + out_zero_point
//
// A gated product multiplies y by scale_a * up_scale * (a @ up) + up_bias.
#pragma once
#include "core/code_scale.cuh"
#include "epilogue/activation.cuh"
#include "epilogue/tile_vectors.cuh"

namespace pycutlass {

// Math is int64 for all-integer calls, so they never pass through a float.
template <class Config>
class Arithmetic {
  using Math = typename Config::Math;
  using C = typename Config::C;
  using Out = typename Config::Out;
  static constexpr bool has_c = !is_same<C, void>;
  static constexpr bool is_plain =
      !TileVectors<Config>::needed && !has_c && Config::activation == Activation::none;
  // ONNX's QLinearMatMul divides the scales and multiplies once. Ties fall as there only if we do.
  static constexpr bool only_rescales =
      is_same<Math, float> && Config::scaled && Config::out_scale && !has_c && !Config::row_bias &&
      !Config::column_bias && !Config::gated && Config::activation == Activation::none;
  static constexpr bool makes_codes = Config::out_scale && is_same<Math, float> && sizeof(Out) == 1;

 public:
  using Pair = Packed<Out, 2>;

  DEVICE Arithmetic(const EpilogueParameters& parameters, const TileVectors<Config>& vectors,
                    const Tile& tile)
      : parameters_(parameters),
        vectors_(vectors),
        tile_(tile),
        code_scale_(makes_codes ? factor<out_scale>(0) : 1) {}

  // The results at `column` and the next. Both are counted from the tile's corner; `column` is
  // even.
  template <class Sum>
  DEVICE Pair finish(Sum first, Sum second, int row, int column) const {
    if constexpr (is_plain && is_same<Sum, Out>) return {first, second};
    return convert(value(first, row, column, 0), value(second, row, column, 1));
  }

  template <class Sum>
  DEVICE Pair finish_gated(Packed<Sum, 2> gate, Packed<Sum, 2> up, int row, int column) const {
    return convert(value(gate.at[0], row, column, 0, up_value(up.at[0], row, column, 0)),
                   value(gate.at[1], row, column, 1, up_value(up.at[1], row, column, 1)));
  }

 private:
  DEVICE Pair convert(Math first, Math second) const {
    if constexpr (Config::out_zero_point) {
      const Math zero_point = factor<out_zero_point>(0);
      return {saturate<Out>(first, zero_point), saturate<Out>(second, zero_point)};
    } else {
      return convert_pair<Out>(first, second);
    }
  }

  template <class Sum>
  DEVICE Math up_value(Sum sum, int row, int column, int which) const {
    Math scale = 1;
    if constexpr (Config::scaled) scale = factor<row_scale>(row) * factor<up_scale>(column, which);
    if constexpr (Config::up_bias)
      return multiply_add(Math(sum), scale, factor<up_bias>(column, which));
    return Math(sum) * scale;
  }

  template <class Sum>
  DEVICE Math value(Sum sum, int row, int column, int which, Math up = 1) const {
    if constexpr (Config::zero_points) sum = without_zero_points(sum, row, column + which);
    Math y = Math(sum), scale = 1;
    if constexpr (Config::scaled)
      scale = factor<row_scale>(row) * factor<column_scale>(column, which);
    if constexpr (only_rescales) return y * (scale / factor<out_scale>(0));

    if constexpr (Config::row_bias) {
      y = multiply_add(y, scale, factor<row_bias>(row));
    } else if constexpr (Config::column_bias) {
      y = multiply_add(y, scale, factor<column_bias>(column, which));
    } else {
      y *= scale;
    }
    if constexpr (has_c)
      y = multiply_add(parameters_.beta.template as<Math>(), c(row, column + which), y);
    y = activate<Config::activation>(y);
    if constexpr (Config::gated) y *= up;
    if constexpr (makes_codes) return code_scale_.divide(y);
    if constexpr (Config::out_scale) y /= factor<out_scale>(0);
    return y;
  }

  // (a - p) . (b - q) = a . b - p sum(b) - q (sum(a) - K p), which holds in wrapping arithmetic.
  DEVICE int32 without_zero_points(uint32 sum, int row, int column) const {
    const auto& offsets = vectors_.offsets;
    const uint32 p = offsets.template read<row_zero_point>(row).at[0];
    const uint32 q = offsets.template read<column_zero_point>(column).at[0];
    return sum - p * offsets.template read<column_sum>(column).at[0] -
           q * (offsets.template read<row_sum>(row).at[0] - p * parameters_.k);
  }

  // Past an edge this reads the edge again, which is cheaper than a branch.
  DEVICE Math c(int row, int column) const {
    return widen_to<Math>(
        isa::load_global<C>(parameters_.c.at(tile_.batch, least(tile_.row + row, parameters_.m - 1),
                                             least(tile_.column + column, parameters_.n - 1))));
  }

  template <int vector>
  DEVICE Math factor(int channel) const {
    return vectors_.factors.template read<vector>(channel).at[0];
  }
  template <int vector>
  DEVICE Math factor(int even_channel, int which) const {
    return vectors_.factors.template read<vector, 2>(even_channel).at[which];
  }

  const EpilogueParameters& parameters_;
  const TileVectors<Config>& vectors_;
  const Tile& tile_;
  const CodeScale code_scale_;
};

}  // namespace pycutlass
