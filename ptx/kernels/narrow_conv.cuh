// Depthwise and narrow-group convolutions, whose groups are too small for a tile of their own. All
// the groups' filters are one product's columns. A thread takes whole groups, for a run of
// neighbouring pixels in one line of the result. It reads the image where it lies.
//
// A filter is walked in segments: a few taps of one of its rows, or what is left of that row.
#pragma once
#include "epilogue/direct_store.cuh"
#include "load/window_segment.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config>
struct NarrowConv {
  using Parameters = NarrowConvParameters;
  using Sum = AccumulatorOf<typename Config::A>;
  static constexpr int threads = Config::threads, blocks_per_sm = Config::blocks_per_sm;
  static constexpr int channels = Config::channels, filters = Config::filters;       // of a group
  static constexpr int pixels = Config::pixels, columns = Config::groups * filters;  // of a thread
  static constexpr int across = Config::tile_n / columns, down = Config::tile_m / pixels;
  static constexpr int taps = Config::segment_taps, last_taps = Config::filter_width % taps;
  static constexpr int row_segments = ceil_div(Config::filter_width, taps);

  // A thread's weights for one channel of a tap come in spans, each beside its neighbours'.
  static constexpr int span = least<int>(columns & -columns, 16 / sizeof(Sum));
  using Span = Packed<Sum, span>;
  using SegmentWeights = Span[taps][channels][columns / span][across];
  struct VectorTile : Config {
    static constexpr int tile_n = ceil_div(Config::tile_n, 4) * 4, weights = 1;
  };
  struct Memory {
    TileVectors<VectorTile> vectors;
    SegmentWeights weights[Config::staged_segments];
  };
  static_assert(sizeof(Memory) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    Memory& memory = *reinterpret_cast<Memory*>(isa::shared_memory());
    const uint32 thread = isa::thread_index(), place = thread % across;
    // The raster counts runs. Lines may end within one, so their first rows are not evenly spaced.
    Tile tile = tile_of<down, Config::tile_n>(parameters.raster, isa::block_index());
    const int own_run = tile.row + thread / across;
    const bool has_results = thread / across < down && own_run < parameters.runs &&
                             tile.column + int(place) * columns < epilogue.n;
    const Run own = run_at(parameters, least(own_run, parameters.runs - 1));
    tile.row = run_at(parameters, tile.row).first_row;

    isa::wait_for_previous_kernel();
    memory.vectors.load(epilogue, tile, thread, +threads);
    const WindowRun<Config> windows(parameters, tile.batch.outer * epilogue.m + own.first_row,
                                    (tile.column / columns + place) * Config::groups * channels);
    Sum sums[pixels][columns] = {};
    constexpr int segments = Config::filter_height * row_segments;
#pragma unroll 1
    for (int first = 0; first < segments; first += Config::staged_segments) {
      const int count = least(segments - first, +Config::staged_segments);
      if (first > 0) isa::sync_block();
      stage_weights(parameters, memory, tile, first, count);
      isa::sync_block();
      if (!has_results) continue;
#pragma unroll 1
      for (int i = 0; i < count; ++i) {
        const int y = uint32(first + i) / row_segments, x = uint32(first + i) % row_segments * taps;
        if (last_taps == 0 || x + taps <= Config::filter_width) {
          multiply<taps>(sums, {parameters, windows, y, x}, memory.weights[i], place);
        } else {
          multiply<most(+last_taps, 1)>(sums, {parameters, windows, y, x}, memory.weights[i],
                                        place);
        }
      }
    }
    isa::let_next_kernel_start();
    if (!has_results) return;

    const Arithmetic<VectorTile> arithmetic(epilogue, memory.vectors, tile);
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const int row = own.first_row - tile.row + pixel;
      if (pixel < own.length)
        store_run(arithmetic, epilogue, tile, row, place * columns,
                  epilogue.out.at(tile.out_batch, tile.row + row, tile.column + place * columns),
                  sums[pixel]);
    }
  }

 private:
  struct Run {
    int first_row, length;
  };

  static DEVICE Run run_at(const Parameters& parameters, int index) {
    const int x = parameters.line_runs.split(index) * pixels;
    const int width = parameters.window.out_width.value;
    return {index * width + x, width - x};
  }

  // A filter's weights are shared among the threads of one column, which then has one zero point.
  static DEVICE void stage_weights(const Parameters& parameters, Memory& memory, const Tile& tile,
                                   int first_segment, int count) {
    constexpr int sharers = threads / Config::tile_n;
    const uint32 thread = isa::thread_index(), column = thread % Config::tile_n;
    const uint32 own = column % columns;
    const int filter = least<int>(tile.column + column, parameters.epilogue.n - 1);
    if (thread >= sharers * Config::tile_n) return;
    Sum zero_point = 0;
    if constexpr (Config::has_filter_zero_points) {
      zero_point =
          VectorIterator<Sum>(parameters.filter_zero_points, {}, filter + 1).load(filter).at[0];
    }
#pragma unroll 4
    for (uint32 k = thread / Config::tile_n; k < uint32(count * taps * channels); k += sharers) {
      const uint32 channel = k % channels, tap = k / channels % taps, slot = k / channels / taps;
      const uint32 segment = first_segment + slot;
      const int x = least<int>(segment % row_segments * taps + tap, Config::filter_width - 1);
      const auto weight = isa::load_global<typename Config::B>(
          parameters.filters.at({int(channel), filter}, segment / row_segments, x));
      Span& target = memory.weights[slot][tap][channel][own / span][column / columns];
      isa::store_shared(&target.at[own % span], Sum(widen_to<Sum>(weight) - zero_point));
    }
  }

  template <int count>
  static DEVICE void multiply(Sum (&sums)[pixels][columns],
                              const WindowSegment<Config, count>& segment,
                              const SegmentWeights& weights, int place) {
#pragma unroll
    for (int i = 0; i < count * channels * columns; i += span) {
      const int tap = i / columns / channels, channel = i / columns % channels, first = i % columns;
      const Span loaded = isa::load_shared<Span>(&weights[tap][channel][first / span][place]);
#pragma unroll
      for (int j = 0; j < span * pixels; ++j) {
        const int pixel = j / span, column = first + j % span;
        const Sum value = segment.value(pixel, tap, column / filters * channels + channel);
        sums[pixel][column] = multiply_add(value, loaded.at[j % span], sums[pixel][column]);
      }
    }
  }
};

}  // namespace pycutlass
