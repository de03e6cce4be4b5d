// A traced product in which one SM takes other parameters, and so writes to another result.
#pragma once
#include "validation/traced.cuh"

namespace pycutlass {

template <class Config>
struct Diverted : Traced<Config> {
  struct Parameters {
    typename Traced<Config>::Parameters choices[2];
    int32 sm;
  };

  static DEVICE void run(const Parameters& parameters) {
    Traced<Config>::run(parameters.choices[isa::sm_index() == parameters.sm]);
  }
};

}  // namespace pycutlass
