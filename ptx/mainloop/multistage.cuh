// Global memory, through a ring of shared-memory stages, into double-buffered register fragments.
#pragma once
#include "load/scale_stream.cuh"

namespace pycutlass {

// A, B and any block scales, advancing together. A stage holds them in that order.
template <class Config, class Atom, class StreamA, class StreamB, int threads>
struct StageStreams {
  static constexpr int b_at = Atom::LayoutA::bytes, scales_at = b_at + StreamB::bytes;
  static constexpr int stage_bytes = scales_at + StageScales<Config>::bytes;

  StreamA a;
  StreamB b;
  ScaleStream<Config, threads> scales;
  int k;

  DEVICE void fetch_partial(char* stage, int tiles_ahead, int k_left) {
    a.fetch_partial(stage, tiles_ahead, k_left);
    b.fetch_partial(stage + b_at, tiles_ahead, k_left);
    scales.fetch(stage + scales_at, k + tiles_ahead * Config::tile_k);
  }
  DEVICE void fetch(char* stage, int part, int parts, bool wanted) {
    a.fetch(stage, part, parts, wanted);
    b.fetch(stage + b_at, part, parts, wanted);
    if (part < parts - 1) return;
    if (wanted) scales.fetch(stage + scales_at, k);
    k += Config::tile_k;
  }
  // Only a stream that comes through registers needs it, and that has just two stages.
  DEVICE void land(char* stage, int k_left) const {
    if constexpr (requires { a.land(stage, k_left); }) a.land(stage, k_left);
    if constexpr (requires { b.land(stage, k_left); }) b.land(stage + b_at, k_left);
  }
};

// Adds `k_length` values of K into the atom, and calls `meanwhile` while the first stages load. On
// return the ring is free for other use.
template <int stages, class Atom, class Streams, class Callback>
DEVICE void run_multistage(Atom& atom, Streams& streams, char* ring, int k_length,
                           Callback meanwhile) {
  constexpr int tile_k = Atom::LayoutA::k, steps = Atom::steps;
  constexpr int stage_bytes = Streams::stage_bytes;
  static_assert(stages >= 2 && steps % 2 == 0);

  // The last tile of K, the only one that may be partial, goes first. The others need no K test.
  const int whole_tiles = (k_length - 1) / tile_k;
  const int last_k = k_length - whole_tiles * tile_k;
  streams.fetch_partial(ring, whole_tiles, last_k);
  isa::cp_async_commit_group();
#pragma unroll
  for (int stage = 1; stage < stages - 1; ++stage) {
    streams.fetch(ring + stage * stage_bytes, 0, 1, stage <= whole_tiles);
    isa::cp_async_commit_group();
  }

  meanwhile();
  streams.land(ring, last_k);
  isa::cp_async_wait_group<stages - 2>();
  isa::sync_block();
  int reading = 0, filling = (stages - 1) * stage_bytes;
  typename Atom::Fragments fragments[2];
  atom.load(fragments[0], ring, 0);

#pragma unroll 1
  for (int tiles_left = whole_tiles; tiles_left >= 0; --tiles_left) {
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      if (step == steps - 1) {
        if (tiles_left > 0) streams.land(ring + filling, tile_k);
        // Past this barrier the next stage has landed, and nobody reads this one any more.
        isa::cp_async_commit_group();
        isa::cp_async_wait_group<stages - 2>();
        isa::sync_block();
        filling = reading;
        reading = reading == (stages - 1) * stage_bytes ? 0 : reading + stage_bytes;
      }
      atom.load(fragments[(step + 1) % 2], ring + reading, (step + 1) % steps);
      if (step < steps - 1)
        streams.fetch(ring + filling, step, steps - 1, tiles_left >= stages - 1);
      atom.multiply(fragments[step % 2]);
    }
    if constexpr (requires { atom.end_stage(); }) atom.end_stage();
  }
  isa::cp_async_wait_all();
  isa::sync_block();
}

}  // namespace pycutlass
