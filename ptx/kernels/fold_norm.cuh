// A layer's scales and biases, with the batch norm that follows it folded in.
//
// It runs in every call, so a norm whose tensors have changed is never out of date. It must
// follow quantize, which lets it start only once all earlier work is done, and it runs beside that.
#pragma once
#include "load/vector_iterator.cuh"

namespace pycutlass {

// A thread does four channels. The results have room for a multiple of four.
template <class Config>
struct FoldNorm {
  using Parameters = FoldParameters;
  using Four = Packed<float, 4>;
  static constexpr int threads = Config::threads, blocks_per_sm = 1;

  static DEVICE void run(const Parameters& parameters) {
    isa::let_next_kernel_start();
    const int first = 4 * (isa::block_index() * threads + isa::thread_index());
    if (first < parameters.channels) fold(parameters, first);
    isa::wait_for_previous_kernel();  // the next kernel waits for this one alone
  }

 private:
  static DEVICE void fold(const Parameters& parameters, int first) {
    const auto load = [&](const Vector& vector) {
      return VectorIterator<float>(vector, {}, parameters.channels).load(first);
    };
    Four scale = load(parameters.scale), bias = load(parameters.bias);
    const Four gain = load(parameters.gain), shift = load(parameters.shift),
               mean = load(parameters.mean), variance = load(parameters.variance),
               epsilon = load(parameters.epsilon);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float factor = gain.at[i] / sqrtf(variance.at[i] + epsilon.at[i]);
      scale.at[i] *= factor;
      bias.at[i] = fmaf(bias.at[i] - mean.at[i], factor, shift.at[i]);
    }
    isa::store_global(parameters.folded_scale + first * sizeof(float), scale);
    isa::store_global(parameters.folded_bias + first * sizeof(float), bias);
  }
};

}  // namespace pycutlass
