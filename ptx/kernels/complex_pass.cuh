// A complex product's epilogue, and the passes that make it real: see planning/complex_form.py.
//
//     target = alpha * source + beta * c + bias
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"

namespace pycutlass {

// `halved` means that each row lies as two: one for the other operand's real parts, and one for its
// imaginary parts.
template <class Config>
struct ComplexPass {
  using Parameters = ComplexParameters;
  using Real = typename Config::Real;
  using Value = Complex<Real>;
  static constexpr int threads = Config::threads, blocks_per_sm = 2;
  static constexpr int rows =
      Config::thread_rows;  // which use a whole sector, if they are neighbours

  static DEVICE void run(const Parameters& parameters) {
    int index = isa::block_index() * threads + isa::thread_index();
    const bool has_work = index < parameters.work_items;
    const int column = parameters.columns.split(index), top = rows * parameters.bands.split(index);
    const int inner = parameters.inner_batches.split(index);
    const Batch batch{inner, index};
    isa::wait_for_previous_kernel();
    isa::let_next_kernel_start();
    if (!has_work) return;

    Value values[rows];
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      if (top + i < parameters.rows) values[i] = result(parameters, batch, top + i, column);
    }
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      if (top + i >= parameters.rows) break;
      const Matrix& target = parameters.target.matrix;
      const Value value = values[i].conjugated_if(parameters.target.is_conjugate);
      char* const first = target.at(batch, (1 + Config::halves_target) * (top + i), column);
      isa::store_global(first, value);
      if constexpr (Config::halves_target)
        isa::store_global(first + target.row_stride, value.turned(parameters.other_is_conjugate));
    }
  }

 private:
  static DEVICE Value result(const Parameters& parameters, Batch batch, int row, int column) {
    Value value{};
    if constexpr (Config::halves_source) {
      value = load<Value>(parameters.source, batch, 2 * row, column) +
              load<Value>(parameters.source, batch, 2 * row + 1, column)
                  .turned(parameters.other_is_conjugate);
    } else if constexpr (Config::has_source) {
      value = load<typename Config::Source>(parameters.source, batch, row, column);
    }
    if constexpr (Config::has_source) value = value * number(parameters.alpha);
    if constexpr (Config::has_c) {
      value = value +
              load<typename Config::C>(parameters.c, batch, row, column) * number(parameters.beta);
    }
    if constexpr (Config::has_bias)
      value = value + load<typename Config::Bias>(parameters.bias, batch, row, column);
    return Config::has_offset ? value + number(parameters.offset) : value;
  }

  static DEVICE Value number(const ComplexNumber& given) {
    return {Real(given.real), Real(given.imaginary)};
  }

  template <class T>
  static DEVICE Value load(const ComplexMatrix& from, Batch batch, int row, int column) {
    const T value = isa::load_global<T>(from.matrix.at(batch, row, column));
    if constexpr (is_complex<T>) {
      return Value{Real(value.real), Real(value.imaginary)}.conjugated_if(from.is_conjugate);
    } else {
      return {widen_to<Real>(value), 0};
    }
  }
};

}  // namespace pycutlass
