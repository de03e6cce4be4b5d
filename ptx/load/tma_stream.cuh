// One operand's blocks, each a line of K deep, on their way into the ring by TMA.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"
#include "isa/tma.cuh"

namespace pycutlass {

// A K-major block is one box of `rows` lines. Otherwise it is a box for every 64 rows, whose lines
// are values of K. When `sharers` blocks of a cluster need the same data, each loads its share of
// every box's lines and sends it to all. The swizzle follows shared addresses, so a share may start
// at any line.
template <class T, int rows, bool k_major, int sharers, int line_bytes = 128>
class TmaStream {
  static constexpr int boxes = k_major ? 1 : rows / 64;
  static constexpr int share_lines = (k_major ? rows : 64) / sharers;
  static_assert(rows % 8 == 0 && (k_major || (sizeof(T) == 2 && rows % 64 == 0)));

 public:
  static constexpr int block_bytes = rows * line_bytes;

  // TMA fills rows past the edge far more slowly than it loads them. They reach only results that
  // are never stored, so a K-major share stops at the edge, by way of a shorter box.
  DEVICE TmaStream(const OperandMaps& maps, const Matrix& matrix, Batch batch, int row,
                   int all_rows, int rank, Eviction eviction)
      : batch_{matrix.inner_stride ? batch.inner : 0, matrix.outer_stride ? batch.outer : 0},
        row_(row),
        first_line_(sharers > 1 ? rank * share_lines : 0),
        inside_(k_major ? clamp(all_rows - row, 0, rows) : rows),
        map_(k_major && inside_ - first_line_ < share_lines ? maps.edge : maps.whole),
        eviction_(eviction) {}

  // What lands in each block, from all the sharers.
  DEVICE int bytes() const { return inside_ * line_bytes; }

  DEVICE void fetch(char* block, int k, uint64* barrier) const {
    if (is_empty()) return;
#pragma unroll
    for (int box = 0; box < boxes; ++box) {
      char* target = block + (box * 64 + first_line_) * line_bytes;
      if constexpr (sharers > 1) {
        isa::tma_load_multicast(target, map_, origin(box, k), barrier, (1 << sharers) - 1,
                                eviction_);
      } else {
        isa::tma_load(target, map_, origin(box, k), barrier, eviction_);
      }
    }
  }

  DEVICE void prefetch_map() const {
    if (!is_empty()) isa::tma_prefetch_map(map_);
  }

  DEVICE void prefetch(int k) const {
    if (is_empty()) return;
#pragma unroll
    for (int box = 0; box < boxes; ++box) isa::tma_prefetch(map_, origin(box, k), eviction_);
  }

 private:
  DEVICE isa::BoxOrigin origin(int box, int k) const {
    return {k_major ? k : row_ + box * 64, (k_major ? row_ : k) + first_line_, batch_.inner,
            batch_.outer};
  }

  DEVICE bool is_empty() const { return k_major && inside_ <= first_line_; }

  Batch batch_;
  int row_, first_line_, inside_;
  const TensorMap& map_;
  Eviction eviction_;
};

// A gated product's B: the gate's lines, and then as many of the other weight's.
template <class Half>
struct TmaGatedStream {
  static constexpr int block_bytes = 2 * Half::block_bytes;

  Half gate, up;

  DEVICE int bytes() const { return 2 * gate.bytes(); }
  DEVICE void fetch(char* block, int k, uint64* barrier) const {
    gate.fetch(block, k, barrier);
    up.fetch(block + Half::block_bytes, k, barrier);
  }
  DEVICE void prefetch_map() const { gate.prefetch_map(), up.prefetch_map(); }
  DEVICE void prefetch(int k) const { gate.prefetch(k), up.prefetch(k); }
};

}  // namespace pycutlass
