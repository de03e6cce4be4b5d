// The host twin of ptx/isa/ldmatrix.cuh.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

template <bool transposed>
DEVICE Packed<uint32, 4> ldmatrix(const void* row) {
  Packed<uint32, 4> words;
  machine::ldmatrix(words.at, row, transposed);
  return words;
}

}  // namespace pycutlass::isa
