// How wgmma finds an operand in shared memory, and a stage as the atoms that call it see one.
#pragma once
#include "isa/wgmma.cuh"

namespace pycutlass {

struct FullStage {
  uint32 address;
  const char *operands, *scales;
};

// For 32 bytes of K, `step` of them into a block. Tiles have TMA's swizzle of their lines' width.
// Where lines are values of K, there are 8,192 bytes to every 64 rows. Only A has lines under 128
// bytes, in boxes of `rows`: see load/tma_window_stream.cuh. Addresses and strides count in 16
// bytes.
template <bool k_major, int line_bytes = 128, int rows = 0>
DEVICE uint64 wgmma_descriptor(uint32 tile, int step) {
  constexpr uint64 swizzle = uint64(128 / line_bytes / 2 + 1) << 62;
  constexpr uint64 eight_lines = uint64(8 * line_bytes / 16) << 32;
  constexpr uint32 next_rows = (k_major ? 1 : 8192 / 16) << 16;
  const int byte = 32 * step % line_bytes, box = 32 * step / line_bytes;
  const int offset = k_major ? box * rows * line_bytes + byte : step * 16 * 128;
  return swizzle | eight_lines | (next_rows + tile % (1 << 18) / 16 + offset / 16);
}

}  // namespace pycutlass
