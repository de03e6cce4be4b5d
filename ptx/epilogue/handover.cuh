// A tail's sums on their way from a helper's warp to the same warp of the tile's own block.
#pragma once
#include "core/numeric.cuh"
#include "core/parameters.cuh"

namespace pycutlass {

// Nobody clears the scratch memory beforehand. A raised flag holds 64 bits that depend on its own
// address, and its reader lowers it again, so a graph's replay finds no stale one.
template <class Atom>
class Handover {
  using Sum = typename Atom::Sum;
  using Four = Packed<Sum, 4>;
  static constexpr int words = Atom::Rows::slots * Atom::Columns::slots;

 public:
  // `slot` counts the warps of all the tails.
  DEVICE Handover(const Tails& tails, int slot)
      : sums_(reinterpret_cast<Four*>(tails.sums) + slot * (words / 4 * 32) + isa::lane_index()),
        flag_(tails.flags + slot) {}

  DEVICE void send(Atom& atom) const {
#pragma unroll
    for (int i = 0; i < words; i += 4) {
      const Packed<uint32, 4> four{atom.word(i), atom.word(i + 1), atom.word(i + 2),
                                   atom.word(i + 3)};
      isa::store_global(sums_ + i / 4 * 32, four);
    }
    isa::sync_warp();
    if (isa::lane_index() == 0) isa::raise_flag(flag_, raised());
  }

  DEVICE void add_to(Atom& atom) const {
    isa::wait_for_flag(flag_, raised());
    isa::sync_warp();
    if (isa::lane_index() == 0) isa::store_global(flag_, uint64(0));
#pragma unroll
    for (int i = 0; i < words; i += 4) {
      const Four four = isa::load_global<Four>(sums_ + i / 4 * 32);
#pragma unroll
      for (int j = 0; j < 4; ++j) add(atom.word(i + j), four.at[j]);
    }
  }

 private:
  DEVICE uint64 raised() const { return uint64(flag_) ^ 0xffb1'9e37'7fa5'79b9; }

  static DEVICE void add(uint32& word, int32 sum) { word += sum; }
  static DEVICE void add(uint32& word, float sum) {
    word = isa::bit_cast<uint32>(isa::bit_cast<float>(word) + sum);
  }

  Four* sums_;
  uint64* flag_;
};

}  // namespace pycutlass
