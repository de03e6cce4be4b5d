// The host twin of ptx/isa/memory.cuh.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass::isa {

using machine::shared_address;
using machine::shared_memory;

DEVICE char* kept_shared_memory() {
  machine::sync_warp();
  return shared_memory();
}

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <int bytes>
using Bits = Choose<
    bytes == 16, uint4,
    Choose<bytes == 8, uint2, Choose<bytes == 4, uint32, Choose<bytes == 2, uint16, uint8>>>>;

template <class T>
DEVICE T load_global(const void* source) {
  static_assert(sizeof(T) == sizeof(Bits<sizeof(T)>));
  return *static_cast<const T*>(machine::checked_global(source, sizeof(T), "load_global"));
}
template <class T>
DEVICE void store_global(void* target, T value) {
  static_assert(sizeof(T) == sizeof(Bits<sizeof(T)>));
  *static_cast<T*>(machine::checked_global(target, sizeof(T), "store_global")) = value;
}
template <class T>
DEVICE T load_shared(const void* source) {
  static_assert(sizeof(T) == sizeof(Bits<sizeof(T)>));
  return *static_cast<const T*>(machine::checked_shared(source, sizeof(T), "load_shared"));
}
template <class T>
DEVICE void store_shared(void* target, T value) {
  static_assert(sizeof(T) == sizeof(Bits<sizeof(T)>));
  *static_cast<T*>(machine::checked_shared(target, sizeof(T), "store_shared")) = value;
}

template <class T>
DEVICE T load_operand(const void* source) {
  return *static_cast<const T*>(machine::checked_operand(source, sizeof(T)));
}

DEVICE void raise_flag(uint64* flag, uint64 value) { store_global(flag, value); }
using machine::wait_for_flag;

DEVICE void prefetch_to_l2(const void*) {}

}  // namespace pycutlass::isa
