// A warpgroup's asynchronous product. All of it happens in the wait, as late as hardware might.
#include "state.h"
#include "tensor_core.h"

namespace pycutlass::machine {
namespace {

constexpr int wgmma_rows = 64;
constexpr int widest_wgmma = 256;

struct MatrixDescriptor {
  uint32 start, leading_bytes, stride_bytes, line_bytes;

  explicit MatrixDescriptor(uint64 bits)
      : start((bits & 0x3fff) << 4),
        leading_bytes((bits >> 16 & 0x3fff) << 4),
        stride_bytes((bits >> 32 & 0x3fff) << 4),
        line_bytes(256 >> (bits >> 62)) {}
};

void check_descriptor(uint64 bits) {
  if (bits >> 62 == 0 || (bits >> 49 & 7)) {
    fault("wgmma descriptor %#llx: only swizzled tiles with no base offset are emulated", bits);
  }
  if (bits & 0x3ff1'c000'c000'c000) fault("wgmma descriptor %#llx sets reserved bits", bits);
}

const char* piece_at(uint32 address, uint32 line_bytes = 128) {
  const char* piece = self->block->shared + swizzle(address, line_bytes) - first_shared_address;
  require_shared(piece, 16, 16, "wgmma");
  return piece;
}

// Fills values[k][rows] from shared memory, 16 bytes at a time.
void read_operand(const WgmmaOperand& operand, int rows, float* values) {
  const MatrixDescriptor matrix(operand.descriptor);
  if (operand.transposed) {
    if (matrix.line_bytes != 128) fault("a transposed wgmma is emulated only with 128-byte lines");
    for (int k = 0; k < k_bytes / 2; ++k) {
      const uint32 line = matrix.start + k / 8 * matrix.stride_bytes + k % 8 * 128;
      for (int row = 0; row < rows; row += 8) {
        const char* piece = piece_at(line + row / 64 * matrix.leading_bytes + row % 64 * 2);
        widen(operand.type, piece, 16, values + k * rows + row, 1);
      }
    }
    return;
  }
  float* second_half = values + 16 / size_of(operand.type) * rows;
  for (int row = 0; row < rows; ++row) {
    const uint32 line = matrix.start + row / 8 * matrix.stride_bytes + row % 8 * matrix.line_bytes;
    widen(operand.type, piece_at(line, matrix.line_bytes), 16, values + row, rows);
    widen(operand.type, piece_at(line + 16, matrix.line_bytes), 16, second_half + row, rows);
  }
}

// The same, from the registers that the product at `position` names in each member.
void read_registers(Thread* members, size_t position, float* values) {
  for (int i = 0; i < warpgroup_threads; ++i) {
    const WgmmaOperand& operand = members[i].wgmmas.queued[position].a;
    const int row = i / warp_threads * 16 + i % warp_threads / 4;
    for (int word = 0; word < 4; ++word) {
      const int k = 2 * (i % 4) + word / 2 * 8;
      widen(operand.type, operand.registers + word, 4, values + k * wgmma_rows + row + word % 2 * 8,
            wgmma_rows);
    }
  }
}

bool same(const WgmmaOperand& one, const WgmmaOperand& other) {
  return one.descriptor == other.descriptor && one.type == other.type &&
         one.transposed == other.transposed;
}

// Does the product at `position` in every member's queue.
void finish_product(Thread* members, size_t position) {
  const Wgmma& product = self->wgmmas.queued[position];
  uint32* d[warpgroup_threads];
  for (int i = 0; i < warpgroup_threads; ++i) {
    const Wgmma& theirs = members[i].wgmmas.queued[position];
    if (!same(theirs.a, product.a) || !same(theirs.b, product.b) || theirs.n != product.n ||
        theirs.accumulate != product.accumulate || theirs.group != product.group) {
      fault("its wgmma differs from that of thread %d", members[i].index);
    }
    d[i] = theirs.d;
    if (!product.accumulate) memset(d[i], 0, product.n / 2 * sizeof(uint32));
  }
  static float a[k_bytes * wgmma_rows], b[k_bytes * widest_wgmma];
  product.a.registers ? read_registers(members, position, a)
                      : read_operand(product.a, wgmma_rows, a);
  read_operand(product.b, product.n, b);
  for (int warp = 0; warp < 4; ++warp) {
    for (int column = 0; column < product.n; column += 8) {
      multiply_16x8(product.a.type, a + 16 * warp, wgmma_rows, b + column, product.n,
                    d + warp_threads * warp, column / 2);
    }
  }
}

void finish_products(Thread* members) {
  const int pending = *static_cast<const int*>(self->operands);
  const CommitQueue<Wgmma>& mine = self->wgmmas;
  for (int i = 0; i < warpgroup_threads; ++i) {
    const CommitQueue<Wgmma>& theirs = members[i].wgmmas;
    if (theirs.queued.size() != mine.queued.size() || theirs.commits != mine.commits ||
        *static_cast<const int*>(members[i].operands) != pending) {
      fault("its wgmma_wait covers other work than that of thread %d", members[i].index);
    }
  }
  // A producer gets its chance to refill any stage that was released before this wait.
  let_others_run();
  for (size_t i = 0; i < mine.queued.size() && mine.is_due(mine.queued[i], pending); ++i) {
    finish_product(members, i);
  }
  for (int i = 0; i < warpgroup_threads; ++i) {
    members[i].wgmmas.finish_all_but(pending, [](const Wgmma&) {});
  }
}

}  // namespace

void wgmma_fence() {
  meet(self->warp->meeting, "wgmma_fence");
  self->has_fenced_wgmma = true;
}

void wgmma(uint32* d, int n, WgmmaOperand a, WgmmaOperand b, bool accumulate) {
  if (!self->has_fenced_wgmma) fault("no wgmma_fence comes before its first wgmma");
  if (!a.registers) check_descriptor(a.descriptor);
  check_descriptor(b.descriptor);
  self->wgmmas.queued.push_back({self->wgmmas.commits, n, d, a, b, accumulate});
}

void wgmma_commit() {
  meet(self->warp->meeting, "wgmma_commit");
  ++self->wgmmas.commits;
}

void wgmma_wait(int pending) {
  if (!self->wgmmas.has_due(pending)) return;
  self->operands = &pending;
  meet(self->block->warpgroups[self->index / warpgroup_threads], "wgmma_wait", finish_products);
}

}  // namespace pycutlass::machine
