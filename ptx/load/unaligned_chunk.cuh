// Sixteen bytes' worth of elements from a line at any address and with any stride.
#pragma once
#include "core/byte_shift.cuh"
#include "core/parameters.cuh"
#include "isa/memory.cuh"

namespace pycutlass {

// Loading is apart from using, so that a thread can have several chunks in flight.
template <class T>
class UnalignedChunk {
 public:
  static constexpr int elements = 16 / sizeof(T);

  // Starts on the elements at `source`, of which `count` are left in their line. What the chunk
  // holds past those means nothing.
  DEVICE void request(const char* source, int64 stride, int count, const Span& readable) {
    skew_ = uint64(source) % 16;
    const char* aligned = source - skew_;
    if (count <= 0) return;
    if (stride == sizeof(T) && aligned >= readable.begin && aligned + 32 <= readable.end) {
      low_ = isa::load_global<Chunk>(aligned);
      if (skew_) high_ = isa::load_global<Chunk>(aligned + 16);
    } else {
      skew_ = 0;
      low_ = gather(source, stride, count);
    }
  }

  DEVICE Chunk get() const { return shift_bytes<sizeof(T)>(low_, high_, skew_); }

 private:
  static DEVICE Chunk gather(const char* source, int64 stride, int count) {
    Packed<T, elements> chunk{};
#pragma unroll
    for (int i = 0; i < elements; ++i, source += stride) {
      if (i < count) chunk.at[i] = isa::load_global<T>(source);
    }
    return isa::bit_cast<Chunk>(chunk);
  }

  uint32 skew_;
  Chunk low_{}, high_{};
};

}  // namespace pycutlass
