// A tail's sums on their way from a helper to the tile's own block, where they come in through the
// ring like further stages of K.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"
#include "isa/tma.cuh"

namespace pycutlass {

// Nobody clears the scratch memory beforehand. A raised flag holds 64 bits that depend on its own
// address, and its reader lowers it again, so a graph's replay finds no stale one.
//
// A layer is four sums from each of the team's `threads`.
template <class Atom, int threads, int stage_bytes>
class Handover {
  using Four = Packed<uint32, 4>;
  static constexpr int layers = Atom::Rows::slots * Atom::Columns::slots / 4;
  static constexpr int layer_bytes = threads * sizeof(Four);
  static constexpr int stage_layers = stage_bytes / layer_bytes;

 public:
  // `slot` counts the blocks of all the tails.
  DEVICE Handover(const Tails& tails, int slot)
      : sums_(tails.sums + slot * (layers * layer_bytes)), flag_(tails.flags + slot) {}

  // By the helper's whole team.
  DEVICE void send(Atom& atom, int thread) const {
#pragma unroll
    for (int layer = 0; layer < layers; ++layer) {
      const int i = 4 * layer;
      isa::store_global(sums_ + layer * layer_bytes + thread * sizeof(Four),
                        Four{atom.word(i), atom.word(i + 1), atom.word(i + 2), atom.word(i + 3)});
    }
    isa::sync_last_warps<threads / 32>();
    if (thread == 0) isa::raise_flag(flag_, raised());
  }

  // By the thread that feeds the ring.
  template <class Ring>
  DEVICE void fetch(Ring& ring) const {
    isa::wait_for_flag(flag_, raised());
    isa::fence_async_global();
#pragma unroll 1
    for (int layer = 0; layer < layers; layer += stage_layers) {
      ring.produce_bytes(sums_ + layer * layer_bytes,
                         least(+stage_layers, layers - layer) * layer_bytes);
    }
    isa::store_global(flag_, uint64(0));
  }

  // By the tile's own team, once for each `fetch`.
  template <class Ring>
  static DEVICE void add_to(Atom& atom, Ring& ring, int thread) {
#pragma unroll
    for (int first = 0; first < layers; first += stage_layers) {
      ring.consume_bytes([&](const char* stage) {
#pragma unroll
        for (int layer = first; layer < least(first + stage_layers, +layers); ++layer) {
          const auto four = isa::load_shared<Packed<typename Atom::Sum, 4>>(
              stage + (layer - first) * layer_bytes + thread * sizeof(Four));
#pragma unroll
          for (int i = 0; i < 4; ++i) add(atom.word(4 * layer + i), four.at[i]);
        }
      });
    }
  }

 private:
  DEVICE uint64 raised() const { return uint64(flag_) ^ 0xffb1'9e37'7fa5'79b9; }

  static DEVICE void add(uint32& word, int32 sum) { word += sum; }
  static DEVICE void add(uint32& word, float sum) {
    word = isa::bit_cast<uint32>(isa::bit_cast<float>(word) + sum);
  }

  char* sums_;
  uint64* flag_;
};

}  // namespace pycutlass
