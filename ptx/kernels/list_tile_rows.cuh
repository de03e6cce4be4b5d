// From a grouped product's ends to a table of its rows of tiles, so that the product's blocks find
// theirs in one load however many groups are empty.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"

namespace pycutlass {

// One block, with a thread for each group. Every end is clamped between the one before it and M, so
// no value leads out of bounds.
template <class Config>
struct ListTileRows {
  using Parameters = TileRowParameters;
  static constexpr int threads = 1024, blocks_per_sm = 1;

  // Group i has the rows from `rows[i]` to `rows[i + 1]`, and the table's entries likewise.
  struct Memory {
    int rows[threads + 1], entries[threads + 1], of_warps[32];
  };
  static_assert(sizeof(Memory) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    Memory& memory = *reinterpret_cast<Memory*>(isa::shared_memory());
    const int thread = isa::thread_index(), tile_m = parameters.tile_m;
    isa::wait_for_previous_kernel();
    isa::let_next_kernel_start();
    int rows = 0, entries = 0;  // of the groups so far
#pragma unroll 1
    for (int first = 0; first <= parameters.groups; first += threads) {
      const int end = end_of(parameters, first + thread);
      scan(memory.rows, memory.of_warps, rows, end, [](int a, int b) { return most(a, b); });
      const int height = read(memory.rows, thread + 1) - read(memory.rows, thread);
      scan(memory.entries, memory.of_warps, entries, ceil_div(height, tile_m),
           [](int a, int b) { return a + b; });
      const int last = read(memory.entries, threads);
#pragma unroll 1
      for (uint32 entry = entries + thread; entry < uint32(last); entry += threads)
        isa::store_global(parameters.tile_rows + entry, tile_row(memory, first, entry, tile_m));
      rows = read(memory.rows, threads), entries = last;
      isa::sync_block();
    }
#pragma unroll 1
    for (uint32 entry = entries + thread; entry < uint32(parameters.entries); entry += threads)
      isa::store_global(parameters.tile_rows + entry, TileRow{parameters.groups + 1, 0, 0, 0});
  }

 private:
  static DEVICE int read(const int* values, int index) {
    return isa::load_shared<int>(values + index);
  }

  static DEVICE int end_of(const Parameters& parameters, int group) {
    if (group >= parameters.groups) return parameters.rows;
    const char* source = parameters.ends + group * parameters.stride;
    const int64 end = parameters.end_bytes == 8 ? isa::load_global<int64>(source)
                                                : isa::load_global<int32>(source);
    return clamp<int64>(end, 0, parameters.rows);
  }

  // `results[i]` becomes `start` combined with the values of the threads before i.
  template <class Combine>
  static DEVICE void scan(int* results, int* of_warps, int start, int value, Combine combine) {
    const int thread = isa::thread_index(), lane = isa::lane_index(), warp = thread / 32;
    int through_lane = value, before_warp = 0;
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
      const int other = isa::shuffle_xor(value, mask);
      if (lane & mask) through_lane = combine(through_lane, other);
      value = combine(value, other);
    }
    if (lane == 0) isa::store_shared(of_warps + warp, value);
    isa::sync_block();
    if (lane < warp) before_warp = read(of_warps, lane);
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2)
      before_warp = combine(before_warp, isa::shuffle_xor(before_warp, mask));
    if (thread == 0) isa::store_shared(results, start);
    isa::store_shared(results + thread + 1, combine(combine(start, before_warp), through_lane));
    isa::sync_block();
  }

  static DEVICE TileRow tile_row(const Memory& memory, int first_group, int entry, int tile_m) {
    int group = 0;
#pragma unroll
    for (int step = threads / 2; step > 0; step /= 2) {
      if (read(memory.entries, group + step) <= entry) group += step;
    }
    const int first = read(memory.entries, group);
    const int above = (entry - first) / TileRow::strip_height * TileRow::strip_height;
    return {first_group + group, read(memory.rows, group) + above * tile_m,
            read(memory.rows, group + 1), first + above};
  }
};

}  // namespace pycutlass
