// Runs of neighbouring values that may be longer than the 16 bytes which one instruction moves.
#pragma once
#include "core/numeric.cuh"

namespace pycutlass {

template <class T, int count, class Load>
DEVICE Packed<T, count> load_run(const char* source, Load load) {
  using Piece = Packed<T, least<int>(count, 16 / sizeof(T))>;
  Packed<Piece, count * sizeof(T) / sizeof(Piece)> pieces;
#pragma unroll
  for (Piece& piece : pieces.at) load(piece, source), source += sizeof(Piece);
  return isa::bit_cast<Packed<T, count>>(pieces);
}

template <class T, int count>
DEVICE Packed<T, count> load_shared_run(const char* source) {
  return load_run<T, count>(source, []<class Piece>(Piece& piece, const char* at) {
    piece = isa::load_shared<Piece>(at);
  });
}

template <class T, int count>
DEVICE Packed<T, count> load_global_run(const char* source) {
  return load_run<T, count>(source, []<class Piece>(Piece& piece, const char* at) {
    piece = isa::load_global<Piece>(at);
  });
}

}  // namespace pycutlass
