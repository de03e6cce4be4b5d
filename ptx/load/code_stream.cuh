// A narrow weight's codes on their way into the ring. Streams count them in bytes, and their
// callers in values of K.
#pragma once
#include "core/shared_tile.cuh"
#include "core/tile.cuh"
#include "load/strided_stream.cuh"
#include "load/tma_stream.cuh"

namespace pycutlass {

// 4-bit codes come in runs of 32, which are padded: see atom/weight_fragment.cuh.
template <class Config>
CONSTEXPR int code_bytes(int k) {
  return Config::weight_bits == 4 ? ceil_div(k, 32) * 16 : k;
}

// One weight's share of a stage. A gated product has the gate's, and then the other's.
template <class Config>
using CodeTile =
    Boxed<OperandTile<uint8, result_columns<Config>, code_bytes<Config>(Config::tile_k), true>>;

template <class Config, int threads>
class StridedCodeStream {
  using Stream = StridedStream<CodeTile<Config>, threads, 16>;
  static constexpr int weights = Config::weights;

 public:
  static constexpr int bytes = weights * Stream::bytes;

  DEVICE StridedCodeStream(const Matrix (&matrices)[2], const Tile& tile, int columns)
      : streams_{stream(matrices[0], tile, columns), stream(matrices[weights - 1], tile, columns)} {
  }

  DEVICE void fetch_partial(char* stage, int tiles_ahead, int k_left) const {
#pragma unroll
    for (int i = 0; i < weights; ++i)
      streams_[i].fetch_partial(stage + i * Stream::bytes, tiles_ahead, code_bytes<Config>(k_left));
  }
  DEVICE void fetch(char* stage, int part, int parts, bool wanted) {
#pragma unroll
    for (int i = 0; i < weights; ++i)
      streams_[i].fetch(stage + i * Stream::bytes, part, parts, wanted);
  }

 private:
  static DEVICE Stream stream(const Matrix& matrix, const Tile& tile, int columns) {
    return {matrix, tile.batch, tile.column, columns, code_bytes<Config>(tile.k_begin)};
  }

  Stream streams_[2];
};

// Its block is a whole stage deep.
template <class Config>
class TmaCodeStream {
  using Layout = CodeTile<Config>;
  using Box = TmaStream<uint8, Layout::rows, true, Config::cluster_m, Layout::pitch>;
  static constexpr int boxes = Layout::line_bytes / Layout::pitch;

 public:
  static constexpr int block_bytes = Layout::bytes;

  template <class... Arguments>
  DEVICE TmaCodeStream(const OperandMaps& maps, const Arguments&... arguments)
      : box_(maps, arguments...) {}

  DEVICE int bytes() const { return boxes * box_.bytes(); }
  DEVICE void fetch(char* block, int k, uint64* barrier) const {
#pragma unroll
    for (int i = 0; i < boxes; ++i)
      box_.fetch(block + i * Box::block_bytes, code_bytes<Config>(k) + i * Layout::pitch, barrier);
  }
  DEVICE void prefetch_map() const { box_.prefetch_map(); }
  DEVICE void prefetch(int k) const {
#pragma unroll
    for (int i = 0; i < boxes; ++i) box_.prefetch(code_bytes<Config>(k) + i * Layout::pitch);
  }

 private:
  Box box_;
};

}  // namespace pycutlass
