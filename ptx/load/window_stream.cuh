// A convolution's A on its way into the ring: gathered from a channels-last image by cp.async.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"
#include "isa/cp_async.cuh"

namespace pycutlass {

// Each thread copies 16 bytes of every `lines_per_pass`-th line, in `pieces` that each lie within
// one tap. Taps in the padding are filled with zeros.
template <class Layout, int threads, int copy_bytes>
class WindowStream {
  static constexpr int element_bytes = sizeof(typename Layout::Element);
  static constexpr int lanes = Layout::line_bytes / 16, pieces = 16 / copy_bytes;
  static constexpr int lines_per_pass = threads / lanes, passes = Layout::lines / lines_per_pass;
  static_assert(Layout::k_major && Layout::lines % lines_per_pass == 0);

 public:
  // The image's rows and columns are those of `image`; its batches are groups, then images.
  DEVICE WindowStream(const Matrix& image, const Window& window, const Tile& tile, int rows)
      : image_(image), window_(window), k_(tile.k_begin) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int row = least(tile.row + line(pass), rows - 1);
      const Window::Corner corner = window.corner(tile.batch.outer * rows + row);
      pixels_[pass] = {image.at({tile.batch.inner, corner.image}, corner.y, corner.x),
                       uint32(corner.y), uint32(corner.x)};
    }
  }

  DEVICE void fetch_partial(char* stage, int tiles_ahead, int k_left) const {
    copy(stage, k_ + tiles_ahead * Layout::k, k_left, 0, 1);
  }

  DEVICE void fetch(char* stage, int part, int parts, bool wanted) {
    copy(stage, k_, wanted ? Layout::k : 0, part, parts);
    if (part == parts - 1) k_ += Layout::k;
  }

 private:
  struct Pixel {
    const char* source;
    uint32 y, x;
  };

  static DEVICE int line(int pass) {
    return pass * lines_per_pass + uint32(isa::thread_index()) / lanes;
  }

  // Neighbouring windows overlap, so these copies are worth keeping in L1.
  DEVICE void copy(char* stage, int k, int k_left, int part, int parts) const {
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      const int byte = (piece * lanes + uint32(isa::thread_index()) % lanes) * copy_bytes;
      const Window::Tap tap = window_.tap(k + byte / element_bytes);
      const int64 offset =
          tap.y * image_.row_stride + tap.x * image_.column_stride + tap.channel * element_bytes;
      const uint32 height = byte / element_bytes < k_left ? window_.height : 0;
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        if ((piece * passes + pass) * parts / (pieces * passes) != part) continue;
        const Pixel& pixel = pixels_[pass];
        const bool inside = pixel.y + tap.y < height && pixel.x + tap.x < uint32(window_.width);
        isa::cp_async_zero_fill<copy_bytes, isa::Cache::all>(
            stage + Layout::offset(line(pass), byte), pixel.source + offset,
            inside ? copy_bytes : 0);
      }
    }
  }

  const Matrix& image_;
  const Window& window_;
  int k_;
  Pixel pixels_[passes];
};

}  // namespace pycutlass
