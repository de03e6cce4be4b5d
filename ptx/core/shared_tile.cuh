// How tiles lie in shared memory. A line is a run that is contiguous in global memory too.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass {

// Permutes the 16-byte chunks of each line so that eight lines' same chunk fall in different
// banks. For lines of up to 128 bytes this is TMA's swizzle of that width.
template <int line_bytes>
DEVICE int swizzled(int line, int byte) {
  constexpr int lines_per_step = line_bytes < 128 ? 128 / line_bytes : 1;
  constexpr int chunks = 8 / lines_per_step;
  return line * line_bytes + (byte ^ (uint32(line) / lines_per_step % chunks * 16));
}

// `rows_` by `k_` elements of an operand; K-major lines run along K.
template <class T, int rows_, int k_, bool k_major_>
struct OperandTile {
  using Element = T;
  static constexpr int rows = rows_, k = k_;
  static constexpr bool k_major = k_major_;
  static constexpr int lines = k_major ? rows : k;
  static constexpr int line_bytes = (k_major ? k : rows) * sizeof(T);
};

// For tensor cores, whose loads take eight lines at once.
template <class Tile>
struct Swizzled : Tile {
  static constexpr int bytes = Tile::lines * Tile::line_bytes;
  static DEVICE int offset(int line, int byte) {
    // These are read 32 bytes of each of four lines at once.
    if constexpr (!Tile::k_major && sizeof(typename Tile::Element) == 4) {
      constexpr int lines_per_step = Tile::line_bytes < 128 ? 2 : 1;
      return line * Tile::line_bytes + (byte ^ uint32(line) % 4 / lines_per_step * 32);
    }
    return swizzled<Tile::line_bytes>(line, byte);
  }
};

// The same in boxes of 128 bytes of each line, one after another, as TMA leaves a longer line.
template <class Tile>
struct Boxed : Tile {
  static constexpr int bytes = Tile::lines * Tile::line_bytes;
  static constexpr int pitch = Tile::line_bytes < 128 ? Tile::line_bytes : 128;

  static DEVICE int offset(int line, uint32 byte) {
    return byte / pitch * Tile::lines * pitch + swizzled<pitch>(line, byte % pitch);
  }
  // `more` bytes further along a line, from a byte that has none of their bits set.
  static DEVICE int further(int offset, int more) {
    return (offset ^ (more & 0x70)) + more % 16 + more / pitch * Tile::lines * pitch;
  }
};

// For threads that load alone: padding keeps every offset a constant from one base register.
template <class Tile>
struct Padded : Tile {
  static constexpr int pitch = Tile::line_bytes + (Tile::k_major ? 16 : 0);
  static constexpr int bytes = Tile::lines * pitch;
  static DEVICE int offset(int line, int byte) { return line * pitch + byte; }
};

}  // namespace pycutlass
