// A convolution as a product: A has a row for each pixel of the result, and K runs over the
// filter's rows, then its columns, then the channels. That matrix is never in memory.
#pragma once
#include "core/divisor.cuh"

namespace pycutlass {

struct Window {
  Divisor out_width, out_height, channels, filter_width;
  int32 height, width, top, left;
  int32 stride_y, stride_x, dilation_y, dilation_x;
  int32 all_channels;  // of every group

  // Where the filter's first tap lies for one row of A. It may be in the padding.
  struct Corner {
    int image, y, x;
  };
  // One value of K, and how far from the corner it is read.
  struct Tap {
    int channel, y, x;
  };

  DEVICE Corner corner(int pixel) const {
    const int x = out_width.split(pixel) * stride_x - left;
    const int y = out_height.split(pixel) * stride_y - top;
    return {pixel, y, x};
  }

  DEVICE Tap tap(int k) const {
    const int channel = channels.split(k);
    const int x = filter_width.split(k) * dilation_x;
    return {channel, int(uint32(k) * dilation_y), x};
  }
};

}  // namespace pycutlass
