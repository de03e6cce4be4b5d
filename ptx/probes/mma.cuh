// A warp's tensor-core instructions. Each warp has operands of its own.
#pragma once
#include "isa/ldmatrix.cuh"
#include "isa/mma.cuh"
#include "isa/stmatrix.cuh"
#include "probes/probe.cuh"

namespace pycutlass {

// The input is a row of 16 bytes for each thread. Lanes name them out of order.
template <class Config>
struct Ldmatrix {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    const int thread = isa::thread_index();
    copy_to_shared(isa::shared_memory(), parameters.input, parameters.input_bytes);
    isa::sync_block();
    const char* row = isa::shared_memory() + thread * Config::row_step % probe_threads * 16;
    write_item(output, thread, isa::ldmatrix<Config::transposed>(row));
  }
};

// The reverse: the input is each thread's four words, and the output the rows.
template <class Config>
struct Stmatrix {
  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    const int thread = isa::thread_index();
    char* row = isa::shared_memory() + thread * Config::row_step % probe_threads * 16;
    isa::stmatrix<Config::transposed>(row, read_item<Packed<uint32, 4>>(parameters.input, thread));
    isa::sync_block();
    write_item(output, thread, isa::load_shared<uint4>(isa::shared_memory() + thread * 16));
  }
};

// A warp's input is a (16 rows) and b (8 rows) with eight registers a row, then d (16 by 8).
template <class Config>
struct MmaSync {
  using Accumulator = typename Config::Accumulator;
  using Register = Choose<is_same<Accumulator, double>, double, uint32>;
  static constexpr int row_bytes = 8 * sizeof(Register);

  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    const int warp = isa::warp_index(), g = isa::lane_index() / 4, t = isa::lane_index() % 4;
    const char* a_rows = parameters.input + warp * 40 * row_bytes;
    const char* b_rows = a_rows + 16 * row_bytes;
    const char* d_rows = b_rows + 8 * row_bytes;
    const auto place_of_sum = [&](int i) { return (g + i / 2 * 8) * 8 + 2 * t + i % 2; };

    Register a[4], b[2];
    Accumulator d[4];
    for (int i = 0; i < 4; ++i) {
      a[i] = read_item<Register>(a_rows, (g + i % 2 * 8) * 8 + t + i / 2 * 4);
      d[i] = read_item<Accumulator>(d_rows, place_of_sum(i));
    }
    for (int i = 0; i < 2; ++i) b[i] = read_item<Register>(b_rows, g * 8 + t + i * 4);
    isa::mma_sync<typename Config::A, typename Config::B>(d, a, b);
    for (int i = 0; i < 4; ++i) write_item(output, warp * 128 + place_of_sum(i), d[i]);
  }
};

}  // namespace pycutlass
