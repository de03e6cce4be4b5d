// Boxes between a four-dimensional tensor and swizzled shared memory.
#include <string.h>

#include "state.h"

namespace pycutlass::machine {
namespace {

constexpr uint64 tensor_map_tag = 0x70616d726f736e74;

// The words that tensor_map.py writes.
struct Tensor {
  uint64 tag;
  char* base;
  int64 element_bytes;
  int64 extents[4];
  int64 stride_bytes[3];
  int64 line_bytes, lines;
  int64 round_to_tf32;

  int box_bytes() const { return line_bytes * lines; }
};

const Tensor& tensor_of(const TensorMap& map) { return reinterpret_cast<const Tensor&>(map); }

void check_box(const TensorMap& map, BoxOrigin at, const void* shared, const char* instruction) {
  tma_check_map(map);
  const Tensor& tensor = tensor_of(map);
  require_shared(shared, tensor.box_bytes(), 128, instruction);
  if (at.along * tensor.element_bytes % 16) {
    fault("%s starts at element %d of a line, which is not aligned to 16 bytes", instruction,
          at.along);
  }
}

// Calls visit(global, offset in the box's shared memory, bytes) for what lies inside the tensor,
// in the 16-byte pieces that a swizzle moves.
template <class Visit>
void for_each_piece(const Tensor& tensor, BoxOrigin at, const void* shared, const char* instruction,
                    Visit visit) {
  const auto inside = [&](int64 index, int dimension) {
    return index >= 0 && index < tensor.extents[dimension];
  };
  if (!inside(at.inner_batch, 2) || !inside(at.outer_batch, 3)) return;
  char* matrix = tensor.base + at.inner_batch * tensor.stride_bytes[1] +
                 at.outer_batch * tensor.stride_bytes[2];
  const uint32 box_address = shared_address(shared);
  const int64 width = tensor.extents[0] * tensor.element_bytes;
  for (int64 line = 0; line < tensor.lines; ++line) {
    if (!inside(at.line + line, 1)) continue;
    for (int column = 0; column < tensor.line_bytes; column += 16) {
      const int64 along = at.along * tensor.element_bytes + column;
      if (along < 0 || along >= width) continue;
      const int bytes = width - along < 16 ? width - along : 16;
      char* global = matrix + (at.line + line) * tensor.stride_bytes[0] + along;
      require_global(global, bytes, 16, instruction);
      const uint32 address = box_address + line * tensor.line_bytes + column;
      visit(global, swizzle(address, tensor.line_bytes) - box_address, bytes);
    }
  }
}

uint32 round_to_even_tf32(uint32 bits) {
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fffe000;
  return (bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
}

void finish_store(const TmaStore& store) {
  for_each_piece(tensor_of(store.map), store.at, store.source, "tma_store",
                 [&](char* global, int offset, int bytes) {
                   if (bytes < 16)
                     fault("tma_store would write past a line that ends inside 16 bytes");
                   if (memcmp(store.source + offset, &store.at_issue[offset], bytes)) {
                     fault("shared byte %td changed between a tma_store and its wait",
                           store.source + offset - self->block->shared);
                   }
                   memcpy(global, store.source + offset, bytes);
                 });
}

}  // namespace

void tma_check_map(const TensorMap& map) {
  // The compiler would take the type's alignment on trust.
  const volatile uint64 address = uint64(&map);
  if (address % 64) fault("a tensor map is not aligned to 64 bytes");
  if (tensor_of(map).tag != tensor_map_tag) fault("a tensor map was never encoded");
}

void tma_load(void* target, const TensorMap& map, BoxOrigin at, uint64* word, uint32 ranks) {
  check_box(map, at, target, "tma_load");
  if (!ranks) fault("tma_load is multicast to no block");
  const Tensor& tensor = tensor_of(map);
  static uint32 words[256 * 128 / 4];  // not on a fiber's stack, which a fault abandons
  char* box = reinterpret_cast<char*>(words);
  memset(box, 0, tensor.box_bytes());
  for_each_piece(tensor, at, target, "tma_load",
                 [&](char* global, int offset, int bytes) { memcpy(box + offset, global, bytes); });
  if (tensor.round_to_tf32) {
    for (int i = 0; i < tensor.box_bytes() / 4; ++i) words[i] = round_to_even_tf32(words[i]);
  }
  for (; ranks; ranks &= ranks - 1) {
    Block& block = live_block(__builtin_ctz(ranks), "tma_load");
    Mbarrier& barrier = find_mbarrier(word, block, "tma_load");
    char* destination = block.shared + (static_cast<char*>(target) - self->block->shared);
    memset(destination, poison, tensor.box_bytes());
    barrier.loads.push_back({destination, {box, box + tensor.box_bytes()}});
    if (!barrier.awaited) wake_waiters(barrier);
  }
}

void tma_store(const TensorMap& map, BoxOrigin at, const void* source) {
  check_box(map, at, source, "tma_store");
  if (at.along < 0 || at.line < 0 || at.inner_batch < 0 || at.outer_batch < 0) {
    fault("tma_store starts at a negative coordinate");
  }
  TmaStore& store = self->stores.add();
  store.map = map;
  store.at = at;
  store.source = static_cast<const char*>(source);
  store.at_issue.assign(store.source, store.source + tensor_of(map).box_bytes());
}

void tma_store_commit() { ++self->stores.commits; }

void tma_store_wait(int pending) {
  if (!self->stores.has_due(pending)) return;
  let_others_run();
  self->stores.finish_all_but(pending, finish_store);
}

}  // namespace pycutlass::machine
