// What the kernels that quantise share: a chunk of floats, its largest magnitude, and its codes.
#pragma once
#include "core/code_scale.cuh"
#include "load/unaligned_chunk.cuh"

namespace pycutlass {

template <class Config>
struct ChunkCodes {
  using T = typename Config::T;
  using Out = typename Config::Out;
  using Source = UnalignedChunk<T>;
  static constexpr int elements = Source::elements, per_word = elements / 4;
  // Two-byte elements stay in their words, or the compiler would give each a register.
  using Words = Packed<uint32, 4>;

  // As bits, which order as the magnitudes do and put NaN above them all. Each element is compared
  // at the top of a word, where what lies below it cannot change the outcome.
  template <int count>
  static DEVICE uint32 magnitude(const Chunk* chunks) {
    uint32 largest = 0;
#pragma unroll
    for (int i = 0; i < count * 4; ++i) {
      const uint32 word = isa::bit_cast<Words>(chunks[i / 4]).at[i % 4];
      largest = most(largest, word << 1);
      if constexpr (per_word == 2) largest = most(largest, word << 17);
    }
    return isa::bit_cast<uint32>(element(largest >> 1, per_word - 1));
  }

  // Of that many neighbouring threads, which are a whole block if they are more than a warp.
  template <int threads>
  static DEVICE uint32 largest_among(uint32 own) {
#pragma unroll
    for (int mask = 1; mask < least(threads, 32); mask *= 2) {
      own = most(own, isa::shuffle_xor(own, mask));
    }
    if constexpr (threads > 32) {
      uint32* by_warp = reinterpret_cast<uint32*>(isa::shared_memory());
      if (isa::lane_index() == 0) isa::store_shared(by_warp + isa::thread_index() / 32, own);
      isa::sync_block();
      return largest_among<32>(
          isa::load_shared<uint32>(by_warp + isa::lane_index() % (threads / 32)));
    }
    return own;
  }

  // It takes the largest magnitude to the codes' own. Zeros get 1.
  static DEVICE float scale_for(uint32 largest) {
    const float wanted = isa::bit_cast<float>(largest) / Config::largest_code;
    return wanted == 0 ? 1 : wanted;
  }

  static DEVICE Chunk first_of(Chunk chunk, int count) {
    auto words = isa::bit_cast<Words>(chunk);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int left = count - i * per_word;
      words.at[i] &= left <= 0 ? 0 : (left < per_word ? 0xffff : ~0u);
    }
    return isa::bit_cast<Chunk>(words);
  }

  static DEVICE void store(char* target, const Chunk& chunk, const CodeScale& scale, int count) {
    if (count <= 0) return;
    const auto pair = [&](int first) {
      const auto quotient = [&](int i) {
        return scale.divide(element(isa::bit_cast<Words>(chunk).at[i / per_word], i % per_word));
      };
      return isa::bit_cast<uint16>(convert_pair<Out>(quotient(first), quotient(first + 1)));
    };
    Packed<uint32, per_word> codes;
#pragma unroll
    for (int i = 0; i < per_word; ++i) codes.at[i] = pair(4 * i) | uint32(pair(4 * i + 2)) << 16;
    if (Config::whole_chunks || (count >= elements && uint64(target) % elements == 0)) {
      isa::store_global(target, codes);
    } else {
#pragma unroll
      for (int i = 0; i < elements; ++i) {
        if (i < count) isa::store_global(target + i, uint8(codes.at[i / 4] >> i % 4 * 8));
      }
    }
  }

 private:
  static DEVICE float element(uint32 word, int index) {
    return widen_to<float>(isa::bit_cast<T>(isa::Bits<sizeof(T)>(word >> 16 * index)));
  }
};

}  // namespace pycutlass
