// The host twin of ptx/isa/wgmma.cuh.
#pragma once
#include "isa/memory.cuh"

namespace pycutlass::isa {

using machine::wgmma_commit;
using machine::wgmma_fence;

template <int pending>
DEVICE void wgmma_wait() {
  static_assert(pending >= 0);
  machine::wgmma_wait(pending);
}

// The accumulators' address has escaped to the machine, which pins them already.
template <int count>
DEVICE void pin_registers(uint32 (&)[count]) {}

template <class A, class B, int n, bool a_transposed, bool b_transposed>
DEVICE void wgmma(uint32 (&d)[n / 2], uint64 a, uint64 b, bool accumulate) {
  static_assert(n % (is_integer<A> ? 16 : 8) == 0 && n <= 256);
  static_assert(machine::tensor_cores_multiply<A, B>);
  static_assert(sizeof(A) == 2 || !(a_transposed || b_transposed));
  machine::wgmma(d, n, {a, machine::element_of<A>, a_transposed},
                 {b, machine::element_of<B>, b_transposed}, accumulate);
}

template <class T, int n>
DEVICE void wgmma(uint32 (&d)[n / 2], const uint32 (&a)[4], uint64 b, bool accumulate) {
  static_assert(sizeof(T) == 2 && n % 8 == 0 && n <= 256);
  machine::wgmma(d, n, {0, machine::element_of<T>, false, a}, {b, machine::element_of<T>, false},
                 accumulate);
}

}  // namespace pycutlass::isa
