// Division of a number below 2^31, by a multiplication that the host worked out.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass {

struct Divisor {
  uint32 value, multiplier, shift;

  // Returns the remainder and leaves the quotient in `number`.
  DEVICE int split(int& number) const {
    const int whole = number;
    number = uint64(uint32(whole)) * multiplier >> shift;
    return whole - number * value;
  }
};

}  // namespace pycutlass
