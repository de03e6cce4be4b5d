// Ordinary loads and stores. Kernels go through these so that the emulator can check each one.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass::isa {

// The block's shared memory. Swizzled tiles need its 1,024-byte alignment.
DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char dynamic_shared[];
  return dynamic_shared;
}
DEVICE uint32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The same memory, at an address that the compiler must keep. It would otherwise work that out
// afresh inside loops, from a slow special register. The whole warp must call it.
DEVICE char* kept_shared_memory() {
  const uint32 address = __shfl_sync(~0u, shared_address(shared_memory()), 0);
  return static_cast<char*>(__builtin_assume_aligned(__cvta_shared_to_generic(address), 1024));
}

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The built-in type of a size: a struct of bytes might be moved a byte at a time.
template <int bytes>
using Bits = Choose<
    bytes == 16, uint4,
    Choose<bytes == 8, uint2, Choose<bytes == 4, uint32, Choose<bytes == 2, uint16, uint8>>>>;

// Each moves 1, 2, 4, 8 or 16 bytes, aligned to that size.
template <class T>
DEVICE T load_global(const void* source) {
  __builtin_assume(__isGlobal(source));
  const Bits<sizeof(T)> bits = *static_cast<const Bits<sizeof(T)>*>(source);
  return bit_cast<T>(bits);
}
template <class T>
DEVICE void store_global(void* target, T value) {
  __builtin_assume(__isGlobal(target));
  *static_cast<Bits<sizeof(T)>*>(target) = bit_cast<Bits<sizeof(T)>>(value);
}
template <class T>
DEVICE T load_shared(const void* source) {
  const Bits<sizeof(T)> bits = *static_cast<const Bits<sizeof(T)>*>(source);
  return bit_cast<T>(bits);
}
template <class T>
DEVICE void store_shared(void* target, T value) {
  *static_cast<Bits<sizeof(T)>*>(target) = bit_cast<Bits<sizeof(T)>>(value);
}

// For a value that the warp uses before it lets TMA overwrite it. That use orders the two, where
// `load_shared` would need a proxy fence.
template <class T>
DEVICE T load_operand(const void* source) {
  return load_shared<T>(source);
}

// A thread that has seen the flag raised also sees what was written before it was raised.
DEVICE void raise_flag(uint64* flag, uint64 value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}
DEVICE void wait_for_flag(const uint64* flag, uint64 value) {
  uint64 seen;
  do {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
  } while (seen != value);
}

// Only a hint: it reads nothing and cannot fault.
DEVICE void prefetch_to_l2(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

}  // namespace pycutlass::isa
