// A warp's load of tensor-core fragments from shared memory.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

// Loads four 8x8 matrices of 16-bit units. Lane 8m + r names row r of matrix m. From each matrix,
// lane 4r + c gets units 2c and 2c + 1 of row r, or of column r when transposed.
template <bool transposed>
DEVICE Packed<uint32, 4> ldmatrix(const void* row) {
  Packed<uint32, 4> words;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "r"(shared_address(row)));
  }
  return words;
}

}  // namespace pycutlass::isa
