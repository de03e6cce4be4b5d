// The host twin of ptx/isa/stmatrix.cuh.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

template <bool transposed>
DEVICE void stmatrix(void* row, Packed<uint32, 4> words) {
  machine::stmatrix(row, words.at, transposed);
}

}  // namespace pycutlass::isa
