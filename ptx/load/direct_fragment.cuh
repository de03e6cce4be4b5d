// A thread's values of one operand, read straight from global memory at any strides.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"

namespace pycutlass {

// Neighbouring values from one load. Narrow ones stay in their words until they are used, or the
// compiler would give each a register.
template <class T, int count>
class Piece {
  static constexpr int bytes = count * sizeof(T);
  using Word = isa::Bits<most<int>(sizeof(T), 4)>;
  using Words = Packed<Word, ceil_div(bytes, sizeof(Word))>;

 public:
  DEVICE void load(const char* source) {
    if constexpr (bytes < 4) {
      words_.at[0] = isa::load_global<isa::Bits<bytes>>(source);
    } else {
      words_ = isa::load_global<Words>(source);
    }
  }

  DEVICE AccumulatorOf<T> value(int index) const {
    if constexpr (sizeof(T) < 4) {
      const uint32 bits = words_.at[index * sizeof(T) / 4] >> index * sizeof(T) % 4 * 8;
      return widen_to<AccumulatorOf<T>>(isa::bit_cast<T>(isa::Bits<sizeof(T)>(bits)));
    } else {
      return widen_to<AccumulatorOf<T>>(isa::bit_cast<T>(words_.at[index]));
    }
  }

 private:
  Words words_{};
};

// `rows` by `Along::slots` values of K. A piece runs along K if the operand is K-major, and
// otherwise across its rows.
template <class T, int rows, class Along, bool k_major, int piece>
class DirectStream {
  static constexpr int piece_rows = k_major ? 1 : piece, piece_k = k_major ? piece : 1;

 public:
  struct Fragment {
    Piece<T, piece> pieces[rows / piece_rows][Along::slots / piece_k];

    DEVICE AccumulatorOf<T> value(int row, int slot) const {
      return pieces[row / piece_rows][slot / piece_k].value(row % piece_rows + slot % piece_k);
    }
  };

  // Rows past the edge read the edge again, which is cheaper than a branch.
  template <class RowOf>
  DEVICE DirectStream(const Matrix& matrix, Batch batch, RowOf row_of, int all_rows, int k)
      : stride_(k_major ? sizeof(T) : matrix.column_stride) {
    const char* top = matrix.corner(batch, 0, k);
#pragma unroll
    for (int i = 0; i < rows / piece_rows; ++i)
      lines_[i] =
          top + least<uint32>(row_of(i * piece_rows), all_rows - piece_rows) * matrix.row_stride;
  }

  // The runs that start `left` or more values of K further on are zeros. `left` is positive.
  DEVICE Fragment load(int left) const {
    Fragment fragment;
#pragma unroll
    for (int slot = 0; slot < Along::slots; slot += piece_k) {
      const int k = Along::position(slot, 0);
      if (k >= Along::run && k / Along::run * Along::run >= left) continue;
#pragma unroll
      for (int i = 0; i < rows / piece_rows; ++i)
        fragment.pieces[i][slot / piece_k].load(lines_[i] + k * stride_);
    }
    return fragment;
  }

  DEVICE void advance() {
#pragma unroll
    for (const char*& line : lines_) line += Along::extent * stride_;
  }

 private:
  const char* lines_[rows / piece_rows];
  const int64 stride_;
};

}  // namespace pycutlass
