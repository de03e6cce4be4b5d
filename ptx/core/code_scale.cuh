// Division by one scale, for quotients that are about to be rounded to a one-byte code.
#pragma once
#include "core/numeric.cuh"

namespace pycutlass {

// The codes are those of IEEE division, which is several times slower, and on zeros slower still.
// A product with the reciprocal, corrected once by its exact residual, is correctly rounded.
class CodeScale {
 public:
  DEVICE explicit CodeScale(float scale)
      : lift_(fabsf(scale) < 0x1p-64f ? 0x1p64f : (fabsf(scale) > 0x1p64f ? 0x1p-64f : 1)),
        scale_(scale * lift_),
        reciprocal_(1 / scale_) {}

  DEVICE float divide(float value) const {
    value *= lift_;
    const float rough = value * reciprocal_;
    const float exact = fmaf(-fmaf(rough, scale_, -value), reciprocal_, rough);
    return exact == exact ? exact : rough;  // an infinity has no residual
  }

 private:
  float lift_;  // keeps the reciprocal and the residual from underflowing
  float scale_, reciprocal_;
};

}  // namespace pycutlass
