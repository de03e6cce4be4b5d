// A product in which one SM takes other parameters, and so writes to another result.
#pragma once
#include "kernels/multistage_gemm.cuh"
#include "kernels/wgmma_gemm.cuh"

namespace pycutlass {

template <class Config>
struct Diverted : Config::Product {
  struct Parameters {
    typename Config::Product::Parameters choices[2];
    int32 sm[16];
  };

  static DEVICE void run(const Parameters& parameters) {
    Config::Product::run(parameters.choices[isa::sm_index() == parameters.sm[0]]);
  }
};

}  // namespace pycutlass
