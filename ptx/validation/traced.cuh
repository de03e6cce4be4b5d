// A product kernel, unchanged, that also records which SM ran each block.
#pragma once
#include "kernels/multistage_gemm.cuh"
#include "kernels/wgmma_gemm.cuh"

namespace pycutlass {

template <class Config>
struct Traced {
  using Product = typename Config::Product;
  struct Parameters {
    int32* sms;
    alignas(64) typename Product::Parameters product;
  };
  static constexpr int threads = Product::threads, blocks_per_sm = Product::blocks_per_sm;

  static DEVICE void run(const Parameters& parameters) {
    // No kernel that may still be running uses this record, so there is nothing to wait for.
    if (isa::thread_index() == 0) {
      isa::store_global(parameters.sms + isa::block_index(), isa::sm_index());
    }
    Product::run(parameters.product);
  }
};

}  // namespace pycutlass
