// Sixteen bytes' worth of elements from a line at any address and with any stride.
#pragma once
#include "core/parameters.cuh"
#include "isa/dp4a.cuh"
#include "isa/memory.cuh"

namespace pycutlass {

// Loading is apart from using, so that a thread can have several chunks in flight.
template <class T>
class UnalignedChunk {
 public:
  static constexpr int elements = 16 / sizeof(T);
  using Words = Packed<uint32, 4>;

  // Starts on the elements at `source`, of which `count` are left in their line. What the chunk
  // holds past those means nothing.
  DEVICE void request(const char* source, int64 stride, int count, const Span& readable) {
    skew_ = uint64(source) % 16;
    const char* aligned = source - skew_;
    if (count <= 0) return;
    if (stride == sizeof(T) && aligned >= readable.begin && aligned + 32 <= readable.end) {
      low_ = isa::load_global<Words>(aligned);
      if (skew_) high_ = isa::load_global<Words>(aligned + 16);
    } else {
      skew_ = 0;
      low_ = gather(source, stride, count);
    }
  }

  DEVICE Words get() const {
    uint32 words[8];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = low_.at[i], words[i + 4] = high_.at[i];
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = skew_ & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = skew_ & 4 ? words[i + 1] : words[i];
    Words chunk;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      chunk.at[i] = isa::permute_bytes(words[i], words[i + 1], 0x3210 + skew_ % 4 * 0x1111);
    }
    return chunk;
  }

 private:
  static DEVICE Words gather(const char* source, int64 stride, int count) {
    Packed<T, elements> chunk{};
#pragma unroll
    for (int i = 0; i < elements; ++i, source += stride) {
      if (i < count) chunk.at[i] = isa::load_global<T>(source);
    }
    return isa::bit_cast<Words>(chunk);
  }

  uint32 skew_;
  Words low_{}, high_{};
};

}  // namespace pycutlass
