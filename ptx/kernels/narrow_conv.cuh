// Depthwise and narrow-group convolutions, whose groups are too small for a tile of their own. All
// the groups' filters are one product's columns, and a thread takes whole groups of a few pixels.
// It reads the image where it lies, and L1 serves the overlap of neighbouring windows.
#pragma once
#include "epilogue/direct_store.cuh"
#include "load/direct_fragment.cuh"
#include "schedule/raster.cuh"

namespace pycutlass {

template <class Config>
struct NarrowConv {
  using Parameters = NarrowConvParameters;
  using A = typename Config::A;
  using Sum = AccumulatorOf<A>;
  static constexpr int threads = Config::threads, blocks_per_sm = Config::blocks_per_sm;
  static constexpr int channels = Config::channels, filters = Config::filters;       // of a group
  static constexpr int pixels = Config::pixels, columns = Config::groups * filters;  // of a thread
  static constexpr int pieces = Config::groups * channels / Config::piece;
  static constexpr int across = Config::tile_n / columns, down = Config::tile_m / pixels;

  // A thread's weights for one channel of a tap come in runs, each beside its neighbours'.
  static constexpr int span = least<int>(columns & -columns, 16 / sizeof(Sum));
  using Run = Packed<Sum, span>;
  struct VectorTile : Config {
    static constexpr int tile_n = ceil_div(Config::tile_n, 4) * 4, weights = 1;
  };
  struct Memory {
    TileVectors<VectorTile> vectors;
    Run weights[Config::staged_taps][channels][columns / span][across];
  };
  static_assert(sizeof(Memory) <= Config::shared_bytes);

  static DEVICE void run(const Parameters& parameters) {
    const EpilogueParameters& epilogue = parameters.epilogue;
    Memory& memory = *reinterpret_cast<Memory*>(isa::shared_memory());
    const Tile tile =
        tile_of<Config::tile_m, Config::tile_n>(parameters.raster, isa::block_index());
    const uint32 thread = isa::thread_index(), place = thread % across, first_row = thread / across;
    const bool has_results = first_row < down && tile.column + int(place) * columns < epilogue.n;

    isa::wait_for_previous_kernel();
    memory.vectors.load(epilogue, tile, thread, threads);
    const Windows windows(parameters, tile, first_row, place);
    Sum sums[pixels][columns] = {};
#pragma unroll 1
    for (int first = 0; first < parameters.taps; first += Config::staged_taps) {
      const int taps = least(parameters.taps - first, +Config::staged_taps);
      if (first > 0) isa::sync_block();
      stage_weights(parameters, memory, tile, first, taps);
      isa::sync_block();
      if (!has_results) continue;
#pragma unroll 1
      for (int tap = 0; tap < taps; ++tap)
        multiply(sums, windows.load(parameters, first + tap), memory.weights[tap], place);
    }
    isa::let_next_kernel_start();
    if (!has_results) return;

    const Arithmetic<VectorTile> arithmetic(epilogue, memory.vectors, tile);
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const int row = first_row + pixel * down;
      if (tile.row + row < epilogue.m)
        store_run(arithmetic, epilogue, tile, row, place * columns, sums[pixel]);
    }
  }

 private:
  // One tap of a thread's windows.
  struct Values {
    Piece<A, Config::piece> at[pixels][pieces];
    Sum zero_points[pixels];  // 0 in the padding, which is not loaded and so holds 0 too

    DEVICE Sum value(int pixel, int channel) const {
      const Sum stored = at[pixel][channel / Config::piece].value(channel % Config::piece);
      return Config::has_image_zero_point ? stored - zero_points[pixel] : stored;
    }
  };

  class Windows {
   public:
    // Pixels past the edge read the edge again.
    DEVICE Windows(const Parameters& parameters, const Tile& tile, int first_row, int place) {
      const int m = parameters.epilogue.m;
      const int channel = (tile.column / columns + place) * Config::groups * channels;
#pragma unroll
      for (int pixel = 0; pixel < pixels; ++pixel) {
        const int row = least(tile.row + first_row + pixel * down, m - 1);
        const auto corner = parameters.window.corner(tile.batch.outer * m + row);
        corners_[pixel] = parameters.image.at({channel, corner.image}, corner.y, corner.x);
        ys_[pixel] = corner.y, xs_[pixel] = corner.x;
      }
      channels_left_ = parameters.window.all_channels - channel;
      if constexpr (Config::has_image_zero_point)
        zero_point_ = VectorIterator<Sum>(parameters.image_zero_point, {}, 1).load(0).at[0];
    }

    DEVICE Values load(const Parameters& parameters, int tap) const {
      const Window& window = parameters.window;
      const Matrix& image = parameters.image;
      const int x = window.filter_width.split(tap) * window.dilation_x, y = tap * window.dilation_y;
      const int64 offset = y * image.row_stride + x * image.column_stride;
      const int64 pitch = Config::piece > 1 ? Config::piece * sizeof(A) : image.inner_stride;
      Values values;
#pragma unroll
      for (int pixel = 0; pixel < pixels; ++pixel) {
        const bool is_inside = uint32(ys_[pixel] + y) < uint32(window.height) &&
                               uint32(xs_[pixel] + x) < uint32(window.width);
        values.zero_points[pixel] = is_inside ? zero_point_ : 0;
#pragma unroll
        for (int i = 0; i < pieces; ++i) {
          if (is_inside && (i == 0 || i * Config::piece < channels_left_))
            values.at[pixel][i].load(corners_[pixel] + offset + i * pitch);
        }
      }
      return values;
    }

   private:
    const char* corners_[pixels];
    int ys_[pixels], xs_[pixels], channels_left_;
    Sum zero_point_ = 0;
  };

  // A filter's weights are shared among the threads of one column, which then has one zero point.
  static DEVICE void stage_weights(const Parameters& parameters, Memory& memory, const Tile& tile,
                                   int first_tap, int taps) {
    constexpr int sharers = threads / Config::tile_n;
    const uint32 column = uint32(isa::thread_index()) % Config::tile_n, own = column % columns;
    const int filter = least<int>(tile.column + column, parameters.epilogue.n - 1);
    if (isa::thread_index() >= sharers * Config::tile_n) return;
    Sum zero_point = 0;
    if constexpr (Config::has_filter_zero_points) {
      zero_point =
          VectorIterator<Sum>(parameters.filter_zero_points, {}, filter + 1).load(filter).at[0];
    }
#pragma unroll 4
    for (uint32 k = uint32(isa::thread_index()) / Config::tile_n; k < uint32(taps * channels);
         k += sharers) {
      int y = first_tap + k / channels;
      const int x = parameters.window.filter_width.split(y);
      const auto weight = isa::load_global<typename Config::B>(
          parameters.filters.at({int(k % channels), filter}, y, x));
      isa::store_shared(
          &memory.weights[k / channels][k % channels][own / span][column / columns].at[own % span],
          Sum(widen_to<Sum>(weight) - zero_point));
    }
  }

  static DEVICE void multiply(Sum (&sums)[pixels][columns], const Values& values,
                              const Run (&weights)[channels][columns / span][across], int place) {
#pragma unroll
    for (int i = 0; i < channels * columns; i += span) {
      const int channel = i / columns, first = i % columns;
      const Run loaded = isa::load_shared<Run>(&weights[channel][first / span][place]);
#pragma unroll
      for (int j = 0; j < span * pixels; ++j) {
        const int pixel = j / span, column = first + j % span;
        sums[pixel][column] =
            multiply_add(values.value(pixel, column / filters * channels + channel),
                         loaded.at[j % span], sums[pixel][column]);
      }
    }
  }
};

}  // namespace pycutlass
