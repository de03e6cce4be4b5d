// The host twin of ptx/isa/dp4a.cuh.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass::isa {

template <class A, class B>
DEVICE int32 dp4a(uint32 a, uint32 b, int32 sum) {
  if constexpr (is_same<A, int8> && is_same<B, int8>) {
    return machine::dp4a_signed(a, b, sum);
  } else if constexpr (is_same<A, int8>) {
    return machine::dp4a_mixed(a, b, sum);
  } else if constexpr (is_same<B, int8>) {
    return machine::dp4a_mixed(b, a, sum);
  } else {
    return machine::dp4a_unsigned(a, b, sum);
  }
}

using machine::permute_bytes;

}  // namespace pycutlass::isa
