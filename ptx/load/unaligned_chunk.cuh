// Sixteen bytes' worth of elements from a line at any address and with any stride.
#pragma once
#include "isa/dp4a.cuh"
#include "isa/memory.cuh"

namespace pycutlass {

// Loading is apart from using, so that a thread can have several chunks in flight.
template <class T>
class UnalignedChunk {
 public:
  static constexpr int elements = 16 / sizeof(T);
  using Words = Packed<uint32, 4>;

  // Starts on elements from `first` of a line of `length`. Past its end they are zero.
  DEVICE void request(const char* line, int64 stride, int first, int length) {
    source_ = line + first * stride;
    count_ = length - first;
    const int skew = uint64(source_) % 16;
    // The two aligned chunks around a skewed one must lie inside the line as well.
    wide_ =
        stride == sizeof(T) && (skew ? first > 0 && count_ >= 2 * elements : count_ >= elements);
    if (wide_) low_ = isa::load_global<Words>(source_ - skew);
    if (wide_ && skew) high_ = isa::load_global<Words>(source_ - skew + 16);
  }

  DEVICE Words get(int64 stride) const { return wide_ ? shifted() : gathered(stride); }

 private:
  DEVICE Words shifted() const {
    const int skew = uint64(source_) % 16;
    uint32 words[8];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = low_.at[i], words[i + 4] = high_.at[i];
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = skew & 4 ? words[i + 1] : words[i];
    Words chunk;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      chunk.at[i] = isa::permute_bytes(words[i], words[i + 1], 0x3210 + skew % 4 * 0x1111);
    }
    return chunk;
  }

  DEVICE Words gathered(int64 stride) const {
    Packed<T, elements> chunk{};
#pragma unroll
    for (int i = 0; i < elements; ++i) {
      if (i < count_) chunk.at[i] = isa::load_global<T>(source_ + i * stride);
    }
    return isa::bit_cast<Words>(chunk);
  }

  const char* source_;
  int count_;
  bool wide_;
  Words low_{}, high_{};
};

}  // namespace pycutlass
