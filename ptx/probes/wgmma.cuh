// A warpgroup's product over 128 bytes of K. The input is a and then b, swizzled as TMA would.
#pragma once
#include "isa/tma.cuh"
#include "isa/wgmma.cuh"
#include "probes/probe.cuh"

namespace pycutlass {

template <class Config>
struct Wgmma {
  static constexpr int n = Config::n;

  template <bool transposed>
  static DEVICE uint64 descriptor(const char* tile, int step) {
    const uint64 start = isa::shared_address(tile) + step * (transposed ? 16 * 128 : 32);
    const uint64 leading_bytes = transposed ? 64 * 128 : 16, stride_bytes = 8 * 128;
    return uint64(1) << 62 | stride_bytes / 16 << 32 | leading_bytes / 16 << 16 |
           start % (1 << 18) / 16;
  }

  static DEVICE void run(const ProbeParameters& parameters, char* output) {
    char* a = isa::shared_memory();
    const char* b = a + 64 * 128;
    copy_to_shared(a, parameters.input, parameters.input_bytes);
    isa::fence_async_proxy();
    isa::sync_block();

    uint32 d[n / 2];
#pragma unroll
    for (int i = 0; i < n / 2; ++i) d[i] = 0x4b1d4b1d;  // the first step must discard this
    const int row = 16 * isa::warp_index() + isa::lane_index() / 4;
    const int column = isa::lane_index() % 4 * 2;
    uint32 fragments[4][4];
    if constexpr (Config::a_in_registers) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int line = row + i % 2 * 8, chunk = i / 2 ^ line % 8;
        fragments[i / 4][i % 4] =
            isa::load_shared<uint32>(a + 128 * line + 16 * chunk + 2 * column);
      }
#pragma unroll
      for (auto& fragment : fragments) isa::pin_registers(fragment);
    }
    isa::pin_registers(d);
    isa::wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const uint64 of_b = descriptor<Config::b_transposed>(b, step);
      if constexpr (Config::a_in_registers) {
        isa::wgmma<typename Config::A, n>(d, fragments[step], of_b, step > 0);
      } else {
        isa::wgmma<typename Config::A, typename Config::B, n, Config::a_transposed,
                   Config::b_transposed>(d, descriptor<Config::a_transposed>(a, step), of_b,
                                         step > 0);
      }
      if (step % 2) isa::wgmma_commit();
    }
    isa::wgmma_wait<0>();
    isa::pin_registers(d);

#pragma unroll
    for (int i = 0; i < n / 2; ++i) {
      write_item(output, (row + i / 2 % 2 * 8) * n + column + i / 4 * 8 + i % 2, d[i]);
    }
  }
};

}  // namespace pycutlass
