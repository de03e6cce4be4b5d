// One or two threads fill a ring of stages by TMA, and warpgroups drain it by wgmma. Each stage has
// two mbarriers: `full` when its bytes have landed, `empty` when every warp that reads it is done.
#pragma once
#include "atom/wgmma_descriptor.cuh"
#include "isa/mbarrier.cuh"
#include "load/code_stream.cuh"
#include "load/scale_stream.cuh"
#include "load/tma_window_stream.cuh"

namespace pycutlass {

// A stage has `depth` blocks, each of A and then of B. A narrow weight has just one, after all of
// A's.
template <class Config>
struct StageShape {
  using StreamA =
      Choose<Config::windowed,
             TmaWindowStream<typename Config::A, Config::tile_m, Config::a_line_bytes>,
             TmaStream<typename Config::A, Config::tile_m, Config::a_k_major, Config::cluster_n>>;
  using WeightStream = Choose<
      Config::converts_weights, TmaCodeStream<Config>,
      TmaStream<typename Config::B, result_columns<Config>, Config::b_k_major, Config::cluster_m>>;
  using StreamB = Choose<Config::weights == 2, TmaGatedStream<WeightStream>, WeightStream>;
  static constexpr int block_k = 128 / sizeof(typename Config::A);
  static constexpr int depth = Config::tile_k / block_k;
  static constexpr int b_depth = Config::converts_weights ? 1 : depth,
                       b_k = Config::tile_k / b_depth;
  static constexpr int b_at = depth / b_depth * StreamA::block_bytes;
  static constexpr int block_bytes =
      StreamA::block_bytes + (Config::converts_weights ? 0 : StreamB::block_bytes);
  static constexpr int bytes = depth * StreamA::block_bytes + b_depth * StreamB::block_bytes;
  static constexpr int scale_bytes = StageScales<Config>::bytes;  // kept after the last stage
};

template <int stages>
struct RingBarriers {
  uint64 full[stages], empty[stages];

  DEVICE void init(int producing_threads, int reading_warps) {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) {
      isa::mbarrier_init(&full[stage], producing_threads);
      isa::mbarrier_init(&empty[stage], reading_warps);
    }
  }
};

// Which operands a thread loads.
enum class Operands { a, b, both };

// One thread's place in the ring. It carries on from tile to tile.
template <class Config, int stages>
class TmaRing {
  using Stage = StageShape<Config>;
  static constexpr int cluster_blocks = Config::cluster_m * Config::cluster_n;
  static_assert(stages >= 2 && (Config::cluster_m == 1 || Config::cluster_n == 1));

  // Each lane has read scales for itself. racecheck does not see a warp's sync as ordering that.
  static constexpr bool lanes_arrive = Stage::scale_bytes > 0;

 public:
  static constexpr int arrivals_of_a_warp = cluster_blocks + 32 * lanes_arrive;

  DEVICE TmaRing(char* ring, RingBarriers<stages>& barriers) : ring_(ring), barriers_(barriers) {}

  // TMA reads zeros past the end of K, so a partial tile needs no care.
  template <Operands operands>
  DEVICE void produce(const typename Stage::StreamA& a, const typename Stage::StreamB& b,
                      const Tile& tile) {
    constexpr bool loads_a = operands != Operands::b, loads_b = operands != Operands::a;
#pragma unroll 1
    for (int k = tile.k_begin; k < tile.k_begin + tile.k_length; k += Config::tile_k) {
      uint64* full =
          claim(loads_a * Stage::depth * a.bytes() + loads_b * Stage::b_depth * b.bytes());
      // Ahead of the loop, the compiler would put the tile's arithmetic after this wait.
      if (k == tile.k_begin) isa::wait_for_previous_kernel();
#pragma unroll
      for (int i = 0; i < Stage::depth; ++i) {
        char* block = ring_ + stage_ * Stage::bytes + i * Stage::block_bytes;
        if (loads_b && i < Stage::b_depth)
          b.fetch(block + Stage::b_at, k + i * Stage::block_k, full);
        if constexpr (loads_a) a.fetch(block, k + i * Stage::block_k, full);
      }
      advance();
    }
  }

  // For whole warps. Each lane arrives at `full` when its own copies have landed.
  template <int threads>
  DEVICE void produce_scales(const ScaleStream<Config, threads>& stream, const Tile& tile) {
    isa::wait_for_previous_kernel();
#pragma unroll 1
    for (int k = tile.k_begin; k < tile.k_begin + tile.k_length; k += Config::tile_k) {
      isa::mbarrier_wait(&barriers_.empty[stage_], lap_ ^ 1);
      stream.fetch(scales(stage_), k);
      isa::mbarrier_arrive_after_copies(&barriers_.full[stage_]);
      advance();
    }
  }

  // A block must outlive its neighbours' last arrivals on its barriers.
  DEVICE void wait_until_drained() {
#pragma unroll 1
    for (int i = 0; i < stages; ++i) {
      isa::mbarrier_wait(&barriers_.empty[stage_], lap_ ^ 1);
      advance();
    }
  }

  // Sums the tile into the atom. While the tensor cores have work in hand, it calls `meanwhile`
  // until that returns false. It calls `on_last_started` once they have all of it.
  template <class Atom, class Meanwhile, class Callback>
  DEVICE void consume(Atom& atom, const Tile& tile, Meanwhile meanwhile, Callback on_last_started) {
    atom.clear();
    int previous = -1;
    int k = 0;
    bool is_full = false;
    const auto step = [&](bool first) {
      const int current = stage_;
      if (!is_full) isa::mbarrier_wait(&barriers_.full[stage_], lap_);
      atom.template start<Stage::depth, Stage::StreamA::block_bytes, Stage::block_bytes>(
          {isa::shared_address(ring_) + current * Stage::bytes, ring_ + current * Stage::bytes,
           scales(current)},
          first, [&] {
            if constexpr (Atom::runs_behind) {
              if (!first) release(previous);
            } else {
              // Later, the tensor cores would be idle for as long as the barrier takes to answer.
              advance();
              is_full = isa::mbarrier_test(&barriers_.full[stage_], lap_);
            }
          });
      if constexpr (Atom::runs_behind) {
        previous = current;
        advance();
      } else {
        release(current);
      }
      k += Config::tile_k;
    };
    // The first steps go apart, which keeps their tests out of the steady loop.
    if constexpr (Atom::runs_behind || Atom::alternates) {
#pragma unroll 1
      do step(k == 0);
      while (meanwhile() && k < tile.k_length);
    }
#pragma unroll 1
    while (k < tile.k_length) step(false);
    on_last_started();
    atom.finish();
    if constexpr (Atom::runs_behind) release(previous);
  }

  // Steps over a tile that is another consumer's.
  DEVICE void skip(const Tile& tile) {
    const uint32 position = stage_ + ceil_div(tile.k_length, Config::tile_k);
    lap_ ^= position / stages % 2;
    stage_ = position % stages;
  }

 private:
  DEVICE char* scales(int stage) const {
    return ring_ + stages * Stage::bytes + stage * Stage::scale_bytes;
  }

  // Waits until the stage is free, and returns the barrier that now expects these bytes.
  DEVICE uint64* claim(int bytes) {
    isa::mbarrier_wait(&barriers_.empty[stage_], lap_ ^ 1);
    uint64* full = &barriers_.full[stage_];
    isa::mbarrier_arrive_expecting(full, bytes);
    return full;
  }

  DEVICE void advance() {
    if (++stage_ == stages) stage_ = 0, lap_ ^= 1;
  }

  // Every block of the cluster writes into this stage, so each is told.
  DEVICE void release(int stage) {
    const int lane = isa::lane_index();
    if constexpr (Config::converts_weights) isa::sync_warp();  // each lane has read codes
    if constexpr (lanes_arrive) isa::mbarrier_arrive(&barriers_.empty[stage]);
    if constexpr (cluster_blocks > 1) {
      if (lane < cluster_blocks) isa::mbarrier_arrive_at(&barriers_.empty[stage], lane);
    } else {
      if (lane == 0) isa::mbarrier_arrive(&barriers_.empty[stage]);
    }
  }

  char* ring_;
  RingBarriers<stages>& barriers_;
  int stage_ = 0, lap_ = 0;
};

}  // namespace pycutlass
