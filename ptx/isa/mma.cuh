// A warp's 16x8 tensor-core product, d += a b.
//
// With g = lane / 4 and t = lane % 4, and K counted in registers (eight to an instruction):
//   a = (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)        as (row, k)
//   b = (g, t), (g, t + 4)                                    as (column, k)
//   d = (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)    as (row, column)
#pragma once
#include "isa/ptx_name.cuh"
#include "isa/thread.cuh"

namespace pycutlass::isa {

template <class A, class B>
DEVICE void mma_sync(int32 (&d)[4], const uint32 (&a)[4], const uint32 (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.%10.%11.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "C"(PtxName<A>::text),
        "C"(PtxName<B>::text));
}

// float8 needs sm_89.
template <class A, class B>
DEVICE void mma_sync(float (&d)[4], const uint32 (&a)[4], const uint32 (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k%12.row.col.f32.%10.%11.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "C"(PtxName<A>::text),
        "C"(PtxName<B>::text), "n"(32 / sizeof(A)));
}

template <class A, class B>
DEVICE void mma_sync(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(d[quarter % 2 * 2]), "+d"(d[quarter % 2 * 2 + 1])
                 : "d"(a[quarter]), "d"(b[quarter / 2]));
  }
#endif
}

// To nearest, ties away from zero. Left alone, the tensor cores would cut the low bits off.
DEVICE uint32 round_to_tf32(uint32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

}  // namespace pycutlass::isa
