// The host twin of ptx/isa/mma.cuh.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass::isa {

template <class A, class B>
DEVICE void mma_sync(int32 (&d)[4], const uint32 (&a)[4], const uint32 (&b)[2]) {
  static_assert(machine::tensor_cores_multiply<A, B> && is_integer<A>);
  machine::mma_sync(d, a, b, machine::element_of<A>, machine::element_of<B>);
}

template <class A, class B>
DEVICE void mma_sync(float (&d)[4], const uint32 (&a)[4], const uint32 (&b)[2]) {
  static_assert(machine::tensor_cores_multiply<A, B> && !is_integer<A>);
  machine::mma_sync(d, a, b, machine::element_of<A>, machine::element_of<B>);
}

template <class A, class B>
DEVICE void mma_sync(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
  machine::mma_sync(d, a, b);
}

using machine::round_to_tf32;

}  // namespace pycutlass::isa
