// The pixels under a few neighbouring taps of one filter row, for a thread's run of results.
#pragma once
#include "load/direct_fragment.cuh"
#include "load/vector_iterator.cuh"

namespace pycutlass {

// Where the first of a thread's windows lies.
template <class Config>
struct WindowRun {
  using Sum = AccumulatorOf<typename Config::A>;

  DEVICE WindowRun(const NarrowConvParameters& parameters, int pixel, int channel)
      : corner(parameters.window.corner(pixel)),
        image(parameters.image.at({channel, corner.image}, 0, 0)),
        channels_left(parameters.window.all_channels - channel) {
    if constexpr (Config::has_image_zero_point)
      zero_point = VectorIterator<Sum>(parameters.image_zero_point, {}, 1).load(0).at[0];
  }

  const Window::Corner corner;
  const char* const image;
  const int channels_left;
  Sum zero_point = 0;
};

// Neighbouring windows overlap, and a pixel that several of them hold is loaded once.
template <class Config, int taps>
class WindowSegment {
  using A = typename Config::A;
  using Sum = AccumulatorOf<A>;
  static constexpr int uses = Config::pixels * taps;
  static constexpr int pieces = Config::groups * Config::channels / Config::piece;

 public:
  DEVICE WindowSegment(const NarrowConvParameters& parameters, const WindowRun<Config>& run,
                       int tap_y, int tap_x) {
    const Window& window = parameters.window;
    const Matrix& image = parameters.image;
    const int y = run.corner.y + tap_y * window.dilation_y;
    const int x = run.corner.x + tap_x * Config::dilation_x;
    const uint32 width = uint32(y) < uint32(window.height) ? window.width : 0;
    const int64 pixel_stride = Config::pixel_bytes ? Config::pixel_bytes : image.column_stride;
    const int64 pitch = Config::piece > 1 ? Config::piece * sizeof(A) : image.inner_stride;
    const char* const first = run.image + y * image.row_stride + x * pixel_stride;
#pragma unroll
    for (int use = 0; use < uses; ++use) {
      if (first_use_like(use) != use) continue;
      const bool is_inside = uint32(x) + uint32(offset_of(use)) < width;
      zero_points_[use] = is_inside ? run.zero_point : 0;  // the padding is not loaded, and is 0
#pragma unroll
      for (int i = 0; i < pieces; ++i) {
        if (is_inside && (i == 0 || i * Config::piece < run.channels_left))
          values_[use][i].load(first + offset_of(use) * pixel_stride + i * pitch);
      }
    }
  }

  DEVICE Sum value(int pixel, int tap, int channel) const {
    const int use = first_use_like(tap * Config::pixels + pixel);
    const Sum stored = values_[use][channel / Config::piece].value(channel % Config::piece);
    return Config::has_image_zero_point ? stored - zero_points_[use] : stored;
  }

 private:
  static CONSTEXPR int64 offset_of(int use) {
    return int64(use % Config::pixels) * Config::stride_x +
           int64(use / Config::pixels) * Config::dilation_x;
  }
  // A tap's pixel is also that of an earlier tap, `period` results further on.
  static CONSTEXPR int first_use_like(int use) {
    constexpr int period = Config::dilation_x / Config::common_step;
    constexpr int taps_apart = Config::stride_x / Config::common_step;
    const int tap = use / Config::pixels, pixel = use % Config::pixels;
    const int steps = least(tap / taps_apart, (Config::pixels - 1 - pixel) / period);
    return (tap - steps * taps_apart) * Config::pixels + pixel + steps * period;
  }

  Piece<A, Config::piece> values_[uses][pieces];
  Sum zero_points_[uses];
};

}  // namespace pycutlass
