// One operand's tiles, from lines that are too unaligned for cp.async. They come through registers:
// `fetch` asks for a tile, and `land` shifts it into place, a stage of multiplying later.
#pragma once
#include "core/byte_shift.cuh"
#include "core/numeric.cuh"
#include "core/parameters.cuh"

namespace pycutlass {

// Its threads share a tile out as a StridedStream's do, and it too leaves rows past the edge alone.
// A thread's chunks are multiples of 16 bytes apart, so they all have one skew.
template <class Layout, int threads>
class ShiftedStream {
  using T = typename Layout::Element;
  static constexpr int elements = 16 / sizeof(T), chunks = Layout::line_bytes / 16;
  static constexpr int lines_per_pass = threads / chunks, passes = Layout::lines / lines_per_pass;
  static_assert(threads % chunks == 0 && Layout::lines % lines_per_pass == 0);
  static_assert(lines_per_pass % elements == 0);

 public:
  static constexpr int bytes = Layout::bytes;

  DEVICE ShiftedStream(const Matrix& matrix, Batch batch, int row, int rows, int k_begin,
                       const Span& readable)
      : line_(uint32(isa::thread_index()) / chunks),
        element_(uint32(isa::thread_index()) % chunks * elements),
        rows_left_(least(rows - row, +Layout::rows) - (Layout::k_major ? line_ : element_)),
        pitch_(Layout::k_major ? matrix.row_stride : matrix.column_stride),
        next_(matrix.at(batch, row, k_begin) + line_ * pitch_ + element_ * sizeof(T)),
        readable_(readable) {}

  DEVICE void fetch_partial(char*, int tiles_ahead, int k_left) {
    request(next_ + tiles_ahead * tile_stride(), k_left);
  }

  // All of the tile is asked for with its first share, which gives it longest to arrive.
  DEVICE void fetch(char*, int part, int, bool wanted) {
    if (part > 0 || !wanted) return;
    request(next_, Layout::k);
    next_ += tile_stride();
  }

  // With zeros after the first `k_left` values of K.
  DEVICE void land(char* stage, int k_left) const {
    if (!is_on_its_way_) return gather(stage, k_left);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if ((Layout::k_major ? pass * lines_per_pass : 0) >= rows_left_) break;
      Chunk chunk = shift_bytes<sizeof(T)>(low_[pass], high_[pass], uint64(next_) % 16);
      if (Layout::k_major && k_left < Layout::k)
        chunk = first_bytes(chunk, (k_left - element_) * sizeof(T));
      isa::store_shared(target(stage, pass), chunk);
    }
  }

 private:
  // Of this thread's chunks, the first so many hold values.
  DEVICE int filled_passes(int k_left) const {
    const int lines = Layout::k_major ? rows_left_ : k_left - line_;
    return length(k_left) > 0 ? ceil_div(most(lines, 0), lines_per_pass) : 0;
  }
  // What is left of its lines, from its chunks on.
  DEVICE int length(int k_left) const { return Layout::k_major ? k_left - element_ : rows_left_; }

  DEVICE void request(const char* source, int k_left) {
    const int filled = filled_passes(k_left);
    const char* first = source - uint64(source) % 16;
    const char* last = first + (filled - 1) * (lines_per_pass * pitch_);
    requested_ = source;
    is_on_its_way_ = filled == 0 || (least(first, last) >= readable_.begin &&
                                     most(first, last) + 32 <= readable_.end);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass, first += lines_per_pass * pitch_) {
      if (!is_on_its_way_ || pass >= filled) continue;
      low_[pass] = isa::load_global<Chunk>(first);
      high_[pass] = isa::load_global<Chunk>(first + 16);
    }
  }

  // For the few chunks whose aligned neighbourhood reaches outside the array.
  DEVICE void gather(char* stage, int k_left) const {
    const int filled = filled_passes(k_left);
#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) {
      const char* source = requested_ + pass * (lines_per_pass * pitch_);
      Packed<T, elements> chunk{};
#pragma unroll
      for (int i = 0; i < elements; ++i) {
        if (pass < filled && i < length(k_left))
          chunk.at[i] = isa::load_global<T>(source + i * sizeof(T));
      }
      isa::store_shared(target(stage, pass), chunk);
    }
  }

  static DEVICE Chunk first_bytes(Chunk chunk, int count) {
#pragma unroll
    for (int i = 0; i < 4; ++i) chunk.at[i] &= ~(~uint64(0) << 8 * clamp(count - 4 * i, 0, 4));
    return chunk;
  }

  // Layouts repeat every eight lines.
  DEVICE char* target(char* stage, int pass) const {
    return stage + Layout::offset(line_, element_ * sizeof(T)) +
           Layout::offset(pass * lines_per_pass, 0);
  }
  DEVICE int64 tile_stride() const {
    return Layout::k_major ? Layout::line_bytes : Layout::k * pitch_;
  }

  const int line_, element_, rows_left_;
  const int64 pitch_;
  const char *next_, *requested_;
  const Span& readable_;
  bool is_on_its_way_;
  Chunk low_[passes]{}, high_[passes]{};  // the partial tile comes first, and finds these zeros
};

}  // namespace pycutlass
