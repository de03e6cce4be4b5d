// One thread's arithmetic. It is here so that no kernel has to compile it.
#include "machine.h"

namespace pycutlass::machine {
namespace {

template <class A, class B>
int32 add_byte_products(uint32 a, uint32 b, int32 sum) {
  return sum + A(a) * B(b) + A(a >> 8) * B(b >> 8) + A(a >> 16) * B(b >> 16) +
         A(a >> 24) * B(b >> 24);
}

}  // namespace

int32 dp4a_signed(uint32 a, uint32 b, int32 sum) {
  return add_byte_products<int8, int8>(a, b, sum);
}
int32 dp4a_mixed(uint32 signed_bytes, uint32 unsigned_bytes, int32 sum) {
  return add_byte_products<int8, uint8>(signed_bytes, unsigned_bytes, sum);
}
int32 dp4a_unsigned(uint32 a, uint32 b, int32 sum) {
  return add_byte_products<uint8, uint8>(a, b, sum);
}

// Like __byte_perm, and unlike a bare prmt, this ignores each digit's top bit.
uint32 permute_bytes(uint32 low, uint32 high, uint32 selector) {
  const uint64 bytes = uint64(high) << 32 | low;
  uint32 picked = 0;
  for (int i = 0; i < 4; ++i) {
    picked |= uint32(uint8(bytes >> 8 * (selector >> 4 * i & 7))) << 8 * i;
  }
  return picked;
}

uint32 round_to_tf32(uint32 bits) {
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fffe000;
  return (bits + 0x1000) & 0xffffe000;
}

int32 round_to_int32(float value) {
  if (value != value) return 0;
  if (value >= 0x1p31f) return __INT_MAX__;
  return value <= -0x1p31f ? -__INT_MAX__ - 1 : int32(__builtin_rintf(value));
}

int64 round_to_int64(double value) {
  if (value != value) return 0;
  if (value >= 0x1p63) return __LONG_LONG_MAX__;
  return value <= -0x1p63 ? -__LONG_LONG_MAX__ - 1 : int64(__builtin_rint(value));
}

}  // namespace pycutlass::machine
