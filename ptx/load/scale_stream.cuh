// Block scales and zero points on their way into the ring, by cp.async in every family. TMA could
// not take every stride, nor a group that starts at any row.
#pragma once
#include "core/numeric.cuh"
#include "core/tile.cuh"
#include "isa/cp_async.cuh"

namespace pycutlass {

// One operand's values in a stage: a line for each block of K. `block_rows` rows share a value, and
// there are none if that is 0. Tiles need not start where blocks do, so a line has a value for each
// `granule` of rows, which no block's edge can cross.
template <class Config, class T, int rows_, int block_rows_>
struct ScaleTile {
  static constexpr int rows = rows_, block_rows = block_rows_;
  static constexpr bool exists = block_rows > 0;
  static constexpr int granule = exists ? least(rows & -rows, block_rows) : rows;
  static constexpr int lines = exists ? ceil_div(Config::tile_k, Config::block_k) : 0;
  static constexpr int line_bytes = rows / granule * sizeof(T);
  static constexpr int bytes = ceil_div(lines * line_bytes, 16) * 16;

  static DEVICE T read(const char* tile, int row, int k) {
    const int line = uint32(k) / Config::block_k, place = uint32(row) / granule;
    return exists ? isa::load_shared<T>(tile + line * line_bytes + place * sizeof(T)) : T{};
  }
};

// One thread's share of the copies that fill one such tile after another. Past an edge they write
// zeros, so that the operands' own zeros there stay zeros.
template <class Config, class Layout, int threads, int copy_bytes>
class ScaleCopies {
  static constexpr auto cache = copy_bytes == 16 ? isa::Cache::global : isa::Cache::all;
  static constexpr int across = ceil_div(Layout::line_bytes, copy_bytes),
                       copies = Layout::lines * across;

 public:
  DEVICE ScaleCopies(const Matrix& matrix, Batch batch, int row, int row_end, uint32 thread)
      : matrix_(matrix),
        row_(row),
        thread_(thread % threads),
        rows_left_(row_end - row_of(thread_)),
        first_(matrix.at(batch, block_of(thread_), thread_ / across)) {}

  DEVICE void fetch(char* tile, uint32 k, uint32 k_end) const {
    const char* line = first_ + k / Config::block_k * matrix_.column_stride;
    char* const target = tile + thread_ * copy_bytes;
    k += thread_ / across * Config::block_k;
#pragma unroll
    for (int more = 0; more < copies; more += threads) {
      const uint32 copy = thread_ + more;
      if (more + threads > copies && int(copy) >= copies) break;
      // Where they can be constants, the copies need no registers of their own.
      const int lines_on = is_regular ? more / across : copy / across - thread_ / across;
      const int rows_on = is_regular ? more % across * copy_rows : row_of(copy) - row_of(thread_);
      const int blocks_on = Layout::block_rows > 1 ? block_of(copy) - block_of(thread_) : rows_on;
      const char* source = line + blocks_on * matrix_.row_stride + lines_on * matrix_.column_stride;
      const bool is_inside = rows_on < rows_left_ && k + lines_on * Config::block_k < k_end;
      isa::cp_async_zero_fill<copy_bytes, cache>(target + more * copy_bytes, source,
                                                 is_inside ? copy_bytes : 0);
    }
  }

 private:
  static constexpr int copy_rows = Layout::rows / across;
  static constexpr bool is_regular =
      Layout::lines == 1 || threads % across == 0 || across % threads == 0;

  DEVICE int row_of(uint32 copy) const { return row_ + copy % across * copy_rows; }
  DEVICE int block_of(uint32 copy) const {
    return uint32(row_of(copy)) / most(Layout::block_rows, 1);
  }

  const Matrix& matrix_;
  const uint32 row_, thread_;
  const int rows_left_;
  const char* const first_;
};

// All of a stage's: A's scales, and then each weight's scales and zero points.
template <class Config>
struct StageScales {
  static constexpr int columns = result_columns<Config>;
  using OfA = ScaleTile<Config, float, Config::tile_m, Config::a_block_rows>;
  using OfWeight = ScaleTile<Config, typename Config::Scale, columns, Config::b_block_rows>;
  using ZeroPoints =
      ScaleTile<Config, typename Config::ZeroPoint, columns, Config::has_zero_points>;

  static CONSTEXPR int scales_at(int weight) {
    return OfA::bytes + weight * (OfWeight::bytes + ZeroPoints::bytes);
  }
  static CONSTEXPR int zero_points_at(int weight) { return scales_at(weight) + OfWeight::bytes; }
  static constexpr int bytes = ceil_div(scales_at(Config::weights), 128) * 128;
  static constexpr bool exist = bytes > 0;
};

template <class Config, int threads>
class ScaleStream {
  using Stage = StageScales<Config>;
  // A narrow weight's values are neighbours, and any others have four bytes and any strides.
  template <class Layout, int bytes = Config::converts_weights ? 16 : 4>
  using Copies = ScaleCopies<Config, Layout, threads, bytes>;
  // Where a thread would have several of A's, they go four at a time if they are neighbours.
  static constexpr bool may_be_wide =
      Config::a_block_rows == 1 && Stage::OfA::lines * Config::tile_m > threads;

  struct OfWeight {
    Copies<typename Stage::OfWeight> scales;
    Copies<typename Stage::ZeroPoints> zero_points;
  };

 public:
  DEVICE ScaleStream(const BlockScales& scales, const EpilogueParameters& sizes, const Tile& tile)
      : a_(scales.a, tile.batch, tile.row, row_end(sizes, tile), thread(1)),
        wide_a_(scales.a, tile.batch, tile.row, row_end(sizes, tile), thread(1)),
        is_wide_(may_be_wide && has_whole_chunks(scales.a, tile, row_end(sizes, tile))),
        weights_{of_weight(0, scales, sizes.n, tile), of_weight(1, scales, sizes.n, tile)},
        k_end_(tile.k_begin + tile.k_length) {}

  // For the stage that starts at `k`.
  DEVICE void fetch(char* stage, int k) const {
    is_wide_ ? wide_a_.fetch(stage, k, k_end_) : a_.fetch(stage, k, k_end_);
#pragma unroll
    for (int i = 0; i < Config::weights; ++i) {
      weights_[i].scales.fetch(stage + Stage::scales_at(i), k, k_end_);
      weights_[i].zero_points.fetch(stage + Stage::zero_points_at(i), k, k_end_);
    }
  }

 private:
  // Each kind of copy starts in another warp, if there are several.
  static DEVICE uint32 thread(int kind) { return isa::thread_index() - 64 * kind; }

  static DEVICE OfWeight of_weight(int i, const BlockScales& scales, int n, const Tile& tile) {
    return {{scales.weights[i], tile.batch, tile.column, n, thread(2 * i)},
            {scales.zero_points[i], tile.batch, tile.column, n, thread(2 * i + 1)}};
  }

  static DEVICE int row_end(const EpilogueParameters& sizes, const Tile& tile) {
    return Config::grouped ? tile.row_end : sizes.m;
  }

  static DEVICE bool has_whole_chunks(const Matrix& a, const Tile& tile, int row_end) {
    const uint32 first = uint64(a.at(tile.batch, tile.row, 0));
    const uint32 bytes = 4 * least(row_end - tile.row, +Config::tile_m);
    return a.row_stride == 4 && (first | uint32(a.column_stride) | bytes) % 16 == 0;
  }

  const Copies<typename Stage::OfA> a_;
  const Copies<typename Stage::OfA, may_be_wide ? 16 : 4> wide_a_;
  const bool is_wide_;
  const OfWeight weights_[2];
  const int k_end_;
};

}  // namespace pycutlass
