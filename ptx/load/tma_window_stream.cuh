// A convolution's A on its way into the ring by TMA, which walks the pixels and fills the padding.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"
#include "isa/tma.cuh"

namespace pycutlass {

// A line must lie within one tap. So where a group's channels are not whole blocks of 128 bytes,
// a block is several boxes of narrower lines, one after another.
template <class T, int rows, int line_bytes>
class TmaWindowStream {
 public:
  static constexpr int block_bytes = rows * 128;

  DEVICE TmaWindowStream(const TensorMap& map, const Window& window, const Tile& tile, int all_rows,
                         int all_k)
      : map_(map),
        window_(window),
        corner_(window.corner(tile.batch.outer * all_rows + least(tile.row, all_rows - 1))),
        first_channel_(tile.batch.inner * window.channels.value),
        all_k_(all_k) {}

  DEVICE int bytes() const { return block_bytes; }

  // Past the end of K it must read zeros, as B does: another pixel might hold an infinity.
  DEVICE void fetch(char* block, int k, uint64* barrier) const {
#pragma unroll
    for (int box = 0; box < 128 / line_bytes; ++box, k += line_bytes / sizeof(T)) {
      const Window::Tap tap = window_.tap(k < all_k_ ? k : 0);
      const int channel = k < all_k_ ? first_channel_ + tap.channel : window_.all_channels;
      isa::tma_load_pixels(block + box * rows * line_bytes, map_,
                           {channel, corner_.x, corner_.y, corner_.image}, tap.x, tap.y, barrier);
    }
  }

  DEVICE void prefetch_map() const { isa::tma_prefetch_map(map_); }
  DEVICE void prefetch(int) const {}

 private:
  const TensorMap& map_;
  const Window& window_;
  Window::Corner corner_;
  int first_channel_, all_k_;
};

}  // namespace pycutlass
