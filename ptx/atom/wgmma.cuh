// A warpgroup's tile on Hopper's tensor cores, fed straight from shared memory.
#pragma once
#include "atom/block_scaled.cuh"
#include "atom/wgmma_descriptor.cuh"

namespace pycutlass {

// `slabs` of 64 rows by the tile's width. Each warp holds a band of 16 rows of every slab.
template <class Config, int slabs>
class WgmmaAtom {
  using A = typename Config::A;
  using B = typename Config::B;
  static constexpr int n = Config::tile_n;
  static constexpr int steps = 4;                                     // instructions to a block
  static constexpr int slabs_at_once = slabs * n <= 192 ? slabs : 1;  // as registers allow

 public:
  // A lone warpgroup has no other to use the tensor cores while it adds up float8 products.
  static constexpr bool alternates =
      Config::promote && Config::warpgroups == 1 && Config::tile_k > 128 && n <= 128;
  using Accumulator = AccumulatorOf<A>;
  using Rows = Spread<16 * slabs, 8, 1>;
  using Columns = Spread<n, 4, 2>;
  static constexpr int band_rows = 16, band_pitch = 64, column_lane_bits = 0b00011;

  DEVICE WgmmaAtom(int first_slab, int warp_in_group)
      : first_row(64 * first_slab + 16 * warp_in_group),
        row_lane(isa::lane_index() / 4),
        column_lane(isa::lane_index() % 4),
        first_slab_(first_slab) {
#if __CUDACC_VER_MAJOR__ == 12
    // Its ptxas serialises every wgmma of some kernels whose accumulators start undefined.
#pragma unroll
    for (int i = 0; i < slabs * n / 2; ++i) word(i) = 0;
#endif
  }

  // Starts on `depth` blocks, each 128 bytes of K of A and then of B. `first` begins a new sum.
  // It calls `on_busy` once, with the stage before done with and the tensor cores at work.
  template <int depth, int a_bytes, int block_bytes, class Callback>
  DEVICE void start(const FullStage& full, bool first, Callback on_busy) {
    const uint32 stage = full.address;
    if constexpr (alternates) {
      multiply_beside_adding<depth, a_bytes, block_bytes>(full, on_busy);
    } else if constexpr (Config::promote) {
#pragma unroll
      for (int i = 0; i < depth * slabs; i += slabs_at_once) {
        const uint32 block = stage + i / slabs * block_bytes;
        multiply_and_add(block, block + a_bytes, i % slabs, [&] {
          if (StageScales<Config>::exist && i % slabs == 0) {
            isa::sync_warp();  // or ptxas would wait for these loads among the wgmmas
            factors_.load(*this, full.scales, i / slabs * 128);
          }
          if (i + slabs_at_once == depth * slabs) on_busy();
        });
      }
    } else {
      // Issuing blocks while the tensor cores' queue is full. So the wait comes after just enough
      // to keep them busy: after all of it, most of a stage of the ring would lie idle.
      isa::wgmma_fence();
      multiply<0, steps / 2>(accumulators_[0], stage, stage + a_bytes, 0, first);
      isa::wgmma_commit();
      isa::wgmma_wait<1>();
      on_busy();
      multiply<steps / 2, steps>(accumulators_[0], stage, stage + a_bytes, 0, false);
#pragma unroll
      for (int i = 1; i < depth * slabs; ++i) {
        const uint32 block = stage + i / slabs * block_bytes;
        multiply<0, steps>(accumulators_[i % slabs], block, block + a_bytes, i % slabs,
                           first && i < slabs);
      }
      isa::wgmma_commit();
    }
  }

  // Whether `start` returns with its stage still being read.
  static constexpr bool runs_behind = !Config::promote;

  DEVICE void finish() {
    if constexpr (alternates) add(0, products_[1]);
    if constexpr (runs_behind) {
      isa::wgmma_wait<0>();
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) isa::pin_registers(accumulators_[slab]);
    }
  }

  DEVICE void clear() {
    if constexpr (Config::promote) {
#pragma unroll
      for (int i = 0; i < slabs * n / 2; ++i) accumulators_[i % slabs][i / slabs] = 0;
    }
    if constexpr (alternates) {
#pragma unroll
      for (uint32& product : products_[1]) product = 0;
      factors_ = {};
    }
  }

  DEVICE Accumulator accumulator(int row_slot, int column_slot) const {
    return isa::bit_cast<Accumulator>(
        accumulators_[row_slot / 2][column_slot / 2 * 4 + row_slot % 2 * 2 + column_slot % 2]);
  }

  DEVICE uint32& word(int index) { return accumulators_[index / (n / 2)][index % (n / 2)]; }

  static constexpr int first_column = 0;
  const int first_row, row_lane, column_lane;

 private:
  template <int begin, int end>
  DEVICE void multiply(uint32 (&accumulators)[n / 2], uint32 a, uint32 b, int slab,
                       bool first) const {
    a += (first_slab_ + slab) * 64 * Config::a_line_bytes;
#pragma unroll
    for (int step = begin; step < end; ++step) {
      isa::wgmma<A, B, n, !Config::a_k_major, !Config::b_k_major>(
          accumulators,
          wgmma_descriptor<Config::a_k_major, Config::a_line_bytes, Config::tile_m>(a, step),
          wgmma_descriptor<Config::b_k_major>(b, step), !first || step > 0);
    }
  }

  // float8 sums keep about 14 bits inside the tensor core, so each block is added up outside.
  // The next slab or another warpgroup has the tensor cores meanwhile.
  template <class Callback>
  DEVICE void multiply_and_add(uint32 a, uint32 b, int slab, Callback on_busy) {
    uint32 products[slabs_at_once][n / 2];
    isa::wgmma_fence();
#pragma unroll
    for (int i = 0; i < slabs_at_once; ++i) {
      multiply<0, steps>(products[i], a, b, slab + i, true);
      isa::wgmma_commit();
    }
    on_busy();
#pragma unroll
    for (int i = 0; i < slabs_at_once; ++i) {
      i + 1 < slabs_at_once ? isa::wgmma_wait<1>() : isa::wgmma_wait<0>();
      isa::pin_registers(products[i]);
      add(slab + i, products[i]);
    }
  }

  // Each block is added up while the next is multiplied, the last one in the next stage. That one
  // must be done before this returns, or ptxas serialises every wgmma.
  template <int depth, int a_bytes, int block_bytes, class Callback>
  DEVICE void multiply_beside_adding(const FullStage& stage, Callback on_busy) {
    static_assert(depth % 2 == 0 && slabs == 1);
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      const uint32 block = stage.address + i * block_bytes;
      isa::wgmma_fence();
      multiply<0, steps>(products_[i % 2], block, block + a_bytes, 0, true);
      isa::wgmma_commit();
      if (i > 0) isa::wgmma_wait<1>();
      isa::pin_registers(products_[1 - i % 2]);
      add(0, products_[1 - i % 2]);
      isa::pin_registers(accumulators_[0]);
      factors_.load(*this, stage.scales, i * 128);
    }
    on_busy();
    isa::wgmma_wait<0>();
    isa::pin_registers(products_[1]);
  }

  DEVICE void add(int slab, const uint32 (&product)[n / 2]) {
#pragma unroll
    for (int i = 0; i < n / 2; ++i) {
      uint32& sum = accumulators_[slab][i];
      sum = isa::bit_cast<uint32>(factors_.add(isa::bit_cast<float>(sum),
                                               isa::bit_cast<float>(product[i]),
                                               2 * slab + i / 2 % 2, i / 4 * 2 + i % 2));
    }
  }

  int first_slab_;
  BlockFactors<Config, Rows, Columns> factors_;
  uint32 accumulators_[slabs][n / 2];
  uint32 products_[2][n / 2];  // if it alternates
};

}  // namespace pycutlass
