// One operand's tiles on their way from global memory into the ring, by cp.async.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"
#include "isa/cp_async.cuh"

namespace pycutlass {

// Each thread copies the same chunk of every `lines_per_pass`-th line. Rows past the edge hold
// whatever was there before: they reach only results that are never stored.
//
// A gated product's B has two `matrices`, which take turns every eight lines.
template <class Layout, int threads, int copy_bytes, int matrices = 1>
class StridedStream {
  static constexpr int element_bytes = sizeof(typename Layout::Element);
  static constexpr int chunks = Layout::line_bytes / copy_bytes;
  static constexpr int lines_per_pass = threads / chunks;
  static constexpr int passes = ceil_div(Layout::lines, lines_per_pass);
  static constexpr auto cache = copy_bytes == 16 ? isa::Cache::global : isa::Cache::all;
  static constexpr bool has_idle_threads = Layout::lines % lines_per_pass;  // in the last pass
  static_assert(threads % chunks == 0 && (!has_idle_threads || (Layout::k_major && matrices == 1)));
  static_assert(matrices == 1 || (Layout::k_major && lines_per_pass % (8 * matrices) == 0));

 public:
  static constexpr int bytes = Layout::bytes;

  // Which of them this thread reads.
  static DEVICE int own_matrix() { return uint32(isa::thread_index()) / chunks / 8 % matrices; }

  DEVICE StridedStream(const Matrix& matrix, Batch batch, int row, int rows, int k_begin)
      : line_(uint32(isa::thread_index()) / chunks),
        byte_(uint32(isa::thread_index()) % chunks * copy_bytes),
        pitch_(Layout::k_major ? matrix.row_stride : matrix.column_stride),
        source_(matrix.at(batch, row, k_begin) + source_line() * pitch_ + byte_) {
    const int rows_left = least(rows - row, +Layout::rows);
    inside_ = Layout::k_major ? rows_left - source_line() : bytes_before(rows_left);
  }

  // Copies the tile that is `tiles_ahead` on, with zeros after its first `k_left` values of K.
  DEVICE void fetch_partial(char* stage, int tiles_ahead, int k_left) const {
    const char* source = source_ + tiles_ahead * tile_stride();
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int line = pass * lines_per_pass;
      if (has_idle_threads && line_ + line >= Layout::lines) break;
      const int valid = Layout::k_major ? (line / matrices < inside_ ? bytes_before(k_left) : 0)
                                        : (line_ + line < k_left ? inside_ : 0);
      isa::cp_async_zero_fill<copy_bytes, cache>(target(stage, line),
                                                 source + line / matrices * pitch_, valid);
    }
  }

  // Copies one of `parts` shares of the next whole tile; the last share moves the stream on.
  DEVICE void fetch(char* stage, int part, int parts, bool wanted) {
    const int inside = wanted ? inside_ : 0;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (pass * parts / passes != part) continue;
      const int line = pass * lines_per_pass;
      const char* source = source_ + line / matrices * pitch_;
      if constexpr (Layout::k_major) {
        isa::cp_async_if<copy_bytes, cache>(target(stage, line), source, line / matrices < inside);
      } else {
        isa::cp_async_zero_fill<copy_bytes, cache>(target(stage, line), source, inside);
      }
    }
    if (part == parts - 1) source_ += tile_stride();
  }

 private:
  DEVICE int source_line() const {
    return matrices == 1 ? line_ : line_ / (8 * matrices) * 8 + line_ % 8;
  }
  DEVICE int bytes_before(int element) const {
    return clamp(element * element_bytes - byte_, 0, copy_bytes);
  }
  DEVICE int64 tile_stride() const {
    return Layout::k_major ? Layout::line_bytes : Layout::k * pitch_;
  }
  // Layouts repeat every eight lines, and saying so lets passes share an address register.
  DEVICE char* target(char* stage, int line) const {
    return stage + Layout::offset(line_ + line % 8, byte_) + Layout::offset(line / 8 * 8, 0);
  }

  int line_, byte_;
  int64 pitch_;
  const char* source_;
  int inside_;  // K-major: lines before the edge. Otherwise: this chunk's bytes before it.
};

}  // namespace pycutlass
