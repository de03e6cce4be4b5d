// Boxes between a four-dimensional tensor and swizzled shared memory.
#include <string.h>

#include "state.h"

namespace pycutlass::machine {
namespace {

constexpr uint64 tensor_map_tag = 0x70616d726f736e74;

// The words that tensor_map.py writes.
struct Tensor {
  char* base;
  uint64 tag;
  int64 element_bytes;
  int64 extents[4];
  int64 stride_bytes[3];
  int64 line_bytes, lines;
  int64 round_to_tf32;
  int16 lower[2], upper[2], steps[2];  // an im2col map's, x first; a tiled map has no steps

  int box_bytes() const { return line_bytes * lines; }
};

const Tensor& tensor_of(const TensorMap& map) { return reinterpret_cast<const Tensor&>(map); }

void check_box(const TensorMap& map, BoxOrigin at, const void* shared, const char* instruction,
               bool by_pixels = false) {
  tma_check_map(map);
  const Tensor& tensor = tensor_of(map);
  if (by_pixels != (tensor.steps[0] != 0))
    fault("%s has the other kind of tensor map", instruction);
  require_shared(shared, tensor.box_bytes(), 128, instruction);
  if (at.along * tensor.element_bytes % 16) {
    fault("%s starts at element %d of a line, which is not aligned to 16 bytes", instruction,
          at.along);
  }
}

// From one line of a box to the next. An im2col map's corners run from `lower` to `upper` past the
// last pixel, and then on to the next row or image.
void step(const Tensor& tensor, BoxOrigin& at) {
  if (!tensor.steps[0]) return void(++at.line);
  if ((at.line += tensor.steps[0]) < tensor.extents[1] + tensor.upper[0]) return;
  at.line = tensor.lower[0];
  if ((at.inner_batch += tensor.steps[1]) < tensor.extents[2] + tensor.upper[1]) return;
  at.inner_batch = tensor.lower[1];
  ++at.outer_batch;
}

// How far from each corner an im2col load reads.
struct Tap {
  int x = 0, y = 0;
};

// Calls visit(global, offset in the box's shared memory, bytes) for what lies inside the tensor,
// in the 16-byte pieces that a swizzle moves.
template <class Visit>
void for_each_piece(const Tensor& tensor, BoxOrigin at, const void* shared, const char* instruction,
                    Visit visit, Tap tap = {}) {
  const uint32 box_address = shared_address(shared);
  const int64 width = tensor.extents[0] * tensor.element_bytes;
  for (int64 line = 0; line < tensor.lines; ++line, step(tensor, at)) {
    const int64 indices[] = {at.line + tap.x, at.inner_batch + tap.y, at.outer_batch};
    char* start = tensor.base;
    bool inside = true;
    for (int i = 0; i < 3; ++i) {
      inside &= indices[i] >= 0 && indices[i] < tensor.extents[i + 1];
      start += indices[i] * tensor.stride_bytes[i];
    }
    for (int column = 0; inside && column < tensor.line_bytes; column += 16) {
      const int64 along = at.along * tensor.element_bytes + column;
      if (along < 0 || along >= width) continue;
      const int bytes = width - along < 16 ? width - along : 16;
      require_global(start + along, bytes, 16, instruction);
      const uint32 address = box_address + line * tensor.line_bytes + column;
      visit(start + along, swizzle(address, tensor.line_bytes) - box_address, bytes);
    }
  }
}

uint32 round_to_even_tf32(uint32 bits) {
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fffe000;
  return (bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
}

// The bytes land when the barrier's phase ends, and the target is poison until then.
void send_to(int rank, void* target, const char* data, int bytes, uint64* word) {
  Block& block = live_block(rank, "tma_load");
  Mbarrier& barrier = find_mbarrier(word, block, "tma_load");
  char* destination = block.shared + (static_cast<char*>(target) - self->block->shared);
  require_fenced(block, destination, bytes, "tma_load");
  memset(destination, poison, bytes);
  barrier.loads.push_back({destination, {data, data + bytes}});
  if (!barrier.awaited) wake_waiters(barrier);
}

void start_load(void* target, const Tensor& tensor, BoxOrigin at, Tap tap, uint64* word,
                uint32 ranks) {
  static uint32 words[256 * 128 / 4];  // not on a fiber's stack, which a fault abandons
  char* box = reinterpret_cast<char*>(words);
  memset(box, 0, tensor.box_bytes());
  for_each_piece(
      tensor, at, target, "tma_load",
      [&](char* global, int offset, int bytes) { memcpy(box + offset, global, bytes); }, tap);
  if (tensor.round_to_tf32) {
    for (int i = 0; i < tensor.box_bytes() / 4; ++i) words[i] = round_to_even_tf32(words[i]);
  }
  for (; ranks; ranks &= ranks - 1)
    send_to(__builtin_ctz(ranks), target, box, tensor.box_bytes(), word);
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
  start_load(target, tensor_of(map), at, {}, word, ranks);
}

void tma_load_pixels(void* target, const TensorMap& map, BoxOrigin at, int x, int y, uint64* word) {
  check_box(map, at, target, "tma_load_pixels", true);
  const Tensor& tensor = tensor_of(map);
  const int corner[] = {at.line, at.inner_batch};
  for (int i = 0; i < 2; ++i) {
    if (corner[i] < tensor.lower[i] || corner[i] >= tensor.extents[i + 1] + tensor.upper[i])
      fault("tma_load_pixels starts outside its map's corners");
  }
  if (x > 255 || y > 255) fault("tma_load_pixels has an offset above 255");
  start_load(target, tensor, at, {x, y}, word, 1u << cluster_rank());
}

void tma_load_bytes(void* target, const void* source, int bytes, uint64* word) {
  if (bytes <= 0 || bytes % 16) fault("tma_load_bytes of %d is no multiple of 16", bytes);
  require_shared(target, bytes, 16, "tma_load_bytes");
  require_global(source, bytes, 16, "tma_load_bytes");
  send_to(cluster_rank(), target, static_cast<const char*>(source), bytes, word);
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
  require_fenced(*self->block, store.source, tensor_of(map).box_bytes(), "tma_store");
  store.at_issue.assign(store.source, store.source + tensor_of(map).box_bytes());
}

void tma_store_commit() { ++self->stores.commits; }

void tma_store_wait(int pending) {
  if (!self->stores.has_due(pending)) return;
  let_others_run();
  self->stores.finish_all_but(pending, finish_store);
}

}  // namespace pycutlass::machine
