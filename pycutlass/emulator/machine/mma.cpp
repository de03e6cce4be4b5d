// A warp's tensor-core instructions: ldmatrix, stmatrix and mma.sync.
#include "state.h"
#include "tensor_core.h"

namespace pycutlass::machine {
namespace {

struct MatrixLoad {
  uint32* words;
  const uint16* row;
};

struct MatrixStore {
  const uint32* words;
  uint16* row;
};

template <class Register, class Accumulator>
struct Fragments {
  Accumulator* d;
  const Register *a, *b;
  Element a_type, b_type;
};

template <class Operands>
const Operands& operands_of(const Thread& lane) {
  return *static_cast<const Operands*>(lane.operands);
}

template <bool transposed>
void load_matrices(Thread* lanes) {
  const uint16* rows[warp_threads];
  for (int lane = 0; lane < warp_threads; ++lane) {
    rows[lane] = operands_of<MatrixLoad>(lanes[lane]).row;
  }
  for (int lane = 0; lane < warp_threads; ++lane) {
    const int line = lane / 4, unit = lane % 4 * 2;
    for (int matrix = 0; matrix < 4; ++matrix) {
      const uint16* const* row = rows + 8 * matrix;
      const uint32 low = transposed ? row[unit][line] : row[line][unit];
      const uint32 high = transposed ? row[unit + 1][line] : row[line][unit + 1];
      operands_of<MatrixLoad>(lanes[lane]).words[matrix] = low | high << 16;
    }
  }
}

template <bool transposed>
void store_matrices(Thread* lanes) {
  for (int lane = 0; lane < warp_threads; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int matrix = i / 2, line = lane / 4, unit = lane % 4 * 2 + i % 2;
      uint16* row = operands_of<MatrixStore>(lanes[8 * matrix + (transposed ? unit : line)]).row;
      row[transposed ? line : unit] =
          operands_of<MatrixStore>(lanes[lane]).words[matrix] >> i % 2 * 16;
    }
  }
}

void multiply_words(Thread* lanes) {
  using Words = Fragments<uint32, uint32>;
  const Words& first = operands_of<Words>(lanes[0]);
  uint32 a_words[16][8], b_words[8][8];
  uint32* d[warp_threads];
  for (int lane = 0; lane < warp_threads; ++lane) {
    const Words& mine = operands_of<Words>(lanes[lane]);
    const int group = lane / 4, k = lane % 4;
    for (int i = 0; i < 4; ++i) a_words[group + i % 2 * 8][k + i / 2 * 4] = mine.a[i];
    for (int i = 0; i < 2; ++i) b_words[group][k + i * 4] = mine.b[i];
    d[lane] = mine.d;
  }
  float a[k_bytes * 16], b[k_bytes * 8];
  for (int row = 0; row < 16; ++row) widen(first.a_type, a_words[row], k_bytes, a + row, 16);
  for (int row = 0; row < 8; ++row) widen(first.b_type, b_words[row], k_bytes, b + row, 8);
  multiply_16x8(first.a_type, a, 16, b, 8, d, 0);
}

void multiply_doubles(Thread* lanes) {
  using Doubles = Fragments<double, double>;
  double a[16][8], b[8][8];
  for (int lane = 0; lane < warp_threads; ++lane) {
    const Doubles& mine = operands_of<Doubles>(lanes[lane]);
    const int group = lane / 4, k = lane % 4;
    for (int i = 0; i < 4; ++i) a[group + i % 2 * 8][k + i / 2 * 4] = mine.a[i];
    for (int i = 0; i < 2; ++i) b[group][k + i * 4] = mine.b[i];
  }
  for (int lane = 0; lane < warp_threads; ++lane) {
    double* d = operands_of<Doubles>(lanes[lane]).d;
    for (int k = 0; k < 8; ++k) {
      for (int i = 0; i < 4; ++i) {
        d[i] = __builtin_fma(a[lane / 4 + i / 2 * 8][k], b[lane % 4 * 2 + i % 2][k], d[i]);
      }
    }
  }
}

}  // namespace

void ldmatrix(uint32* words, const void* row, bool transposed) {
  require_shared(row, 16, 16, "ldmatrix");
  MatrixLoad mine{words, static_cast<const uint16*>(row)};
  self->operands = &mine;
  if (transposed) {
    meet(self->warp->meeting, "ldmatrix<true>", load_matrices<true>);
  } else {
    meet(self->warp->meeting, "ldmatrix<false>", load_matrices<false>);
  }
}

void stmatrix(void* row, const uint32* words, bool transposed) {
  checked_shared(row, 16, "stmatrix");
  MatrixStore mine{words, static_cast<uint16*>(row)};
  self->operands = &mine;
  if (transposed) {
    meet(self->warp->meeting, "stmatrix<true>", store_matrices<true>);
  } else {
    meet(self->warp->meeting, "stmatrix<false>", store_matrices<false>);
  }
}

void mma_sync(void* d, const uint32* a, const uint32* b, Element a_type, Element b_type) {
  Fragments<uint32, uint32> mine{static_cast<uint32*>(d), a, b, a_type, b_type};
  self->operands = &mine;
  meet(self->warp->meeting, "mma_sync", multiply_words);
}

void mma_sync(double* d, const double* a, const double* b) {
  Fragments<double, double> mine{d, a, b, Element::none, Element::none};
  self->operands = &mine;
  meet(self->warp->meeting, "mma_sync<double>", multiply_doubles);
}

}  // namespace pycutlass::machine
