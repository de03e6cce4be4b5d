// A warp's store of tensor-core fragments to shared memory. It needs sm_90.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

// The reverse of ldmatrix, with the same lanes naming the same rows.
template <bool transposed>
DEVICE void stmatrix(void* row, Packed<uint32, 4> words) {
  if constexpr (transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(row)),
                 "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(row)),
                 "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
                 : "memory");
  }
}

}  // namespace pycutlass::isa
