// What a reduction keeps of the values that it has seen. `add` takes a thread's run of them, in the
// order of their positions, and `merge` another reducer. A value of `nothing` changes none.
#pragma once
#include "epilogue/ufuncs.cuh"

namespace pycutlass {

template <class T>
DEVICE T infinity_or_largest() {
  if constexpr (is_same<T, float>) {
    return isa::bit_cast<float>(0x7f800000u);
  } else if constexpr (is_same<T, double>) {
    return isa::bit_cast<double>(uint64(0x7ff) << 52);
  } else {
    return T(~uint64(0) >> (65 - 8 * sizeof(T)));
  }
}

template <class T>
struct Sum {
  using Value = T;
  T total = 0;

  static DEVICE T nothing() { return 0; }

  template <int count, class Position>
  DEVICE void add(const T (&values)[count], Position) {
#pragma unroll
    for (const T value : values) total = ufunc::add(total, value);
  }
  DEVICE void move_by(int) {}
  DEVICE void merge(const Sum& other) { total = ufunc::add(total, other.total); }
  DEVICE T result() const { return total; }
};

// The largest or the least value, or its position. The first NaN wins, and so does the first of
// equals.
template <class T, bool is_largest, bool gives_position>
struct alignas(2 * sizeof(T)) Extreme {
  using Value = T;
  T best = nothing();
  int32 position = 0;

  static DEVICE T nothing() {
    return is_largest ? -infinity_or_largest<T>() - !is_float<T> : infinity_or_largest<T>();
  }

  // The run's best comes first and then its place, as one pass would make each comparison wait for
  // the last. A sum finds any NaN, on other units than the comparisons' own.
  template <int count, class Position>
  DEVICE void add(const T (&values)[count], Position position_of) {
    T own = values[0], total = values[0];
#pragma unroll
    for (int i = 1; i < count; ++i) {
      own = is_largest ? ufunc::fmax(own, values[i]) : ufunc::fmin(own, values[i]);
      if constexpr (is_float<T>) total += values[i];
    }
    int at = position_of(count - 1);
#pragma unroll
    for (int i = count - 2; i >= 0; --i) at = values[i] == own ? position_of(i) : at;
    if (beats(own, best)) take(own, at);

    if (!ufunc::isnan(total) || ufunc::isnan(best)) return;
#pragma unroll
    for (int i = count - 1; i >= 0; --i) {
      if (ufunc::isnan(values[i])) take(values[i], position_of(i));
    }
  }
  DEVICE void move_by(int distance) { position += gives_position * distance; }

  DEVICE void merge(const Extreme& other) {
    const bool is_nan = ufunc::isnan(best), is_earlier = other.position < position;
    const bool wins = ufunc::isnan(other.best)
                          ? !is_nan || is_earlier
                          : beats(other.best, best) || (other.best == best && is_earlier);
    if (wins) take(other.best, other.position);
  }
  DEVICE auto result() const {
    if constexpr (gives_position) {
      return position;
    } else {
      return best;
    }
  }

 private:
  static DEVICE bool beats(T value, T other) { return is_largest ? value > other : value < other; }
  DEVICE void take(T value, int at) {
    best = value;
    if constexpr (gives_position) position = at;
  }
};

template <class T>
using Max = Extreme<T, true, false>;
template <class T>
using Min = Extreme<T, false, false>;
template <class T>
using Argmax = Extreme<T, true, true>;
template <class T>
using Argmin = Extreme<T, false, true>;

// The sum of exp(value - shift). The shift follows the largest value but stays finite, so that
// infinities and NaN reach the sum and need no other care.
template <class T>
struct alignas(2 * sizeof(T)) LogSumExp {
  using Value = T;
  static constexpr T largest = is_same<T, float> ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
  T shift = -largest, total = 0;

  static DEVICE T nothing() { return -infinity_or_largest<T>(); }

  template <int count, class Position>
  DEVICE void add(const T (&values)[count], Position) {
    T highest = shift;
#pragma unroll
    for (const T value : values) highest = ufunc::fmax(highest, value);
    shift_to(ufunc::fmin(highest, +largest));
#pragma unroll
    for (const T value : values) total += shifted_exp(value);
  }
  DEVICE void move_by(int) {}

  DEVICE void merge(const LogSumExp& other) {
    shift_to(ufunc::fmax(shift, other.shift));
    total = multiply_add(other.total, shifted_exp(other.shift), total);
  }
  DEVICE T result() const { return shift + ufunc::log(total); }

 private:
  // The quick exponential errs only on terms that are too small to count.
  DEVICE T shifted_exp(T value) const {
    if constexpr (is_same<T, float>) {
      return isa::fast_exp2((value - shift) * 1.44269504f);
    } else {
      return ufunc::exp(value - shift);
    }
  }
  DEVICE void shift_to(T higher) {
    const T before = shift;
    shift = higher;
    total = ufunc::multiply(total, shifted_exp(before));
  }
};

}  // namespace pycutlass
