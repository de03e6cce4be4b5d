// The bounds and alignment of every access, and cp.async.
#include <string.h>

#include "state.h"

namespace pycutlass::machine {
namespace {

bool holds(const Allocation& allocation, const char* pointer, size_t bytes) {
  return pointer >= allocation.begin && pointer <= allocation.end &&
         bytes <= size_t(allocation.end - pointer);
}

// The last allocation that begins at or before `pointer`, else the first. There must be one.
const Allocation* allocation_below(const char* pointer) {
  const Allocation* found = cluster->grid.allocations;
  for (int count = cluster->grid.allocation_count; count > 1; count -= count / 2) {
    if (found[count / 2].begin <= pointer) found += count / 2;
  }
  return found;
}

void find_allocation(const char* pointer, size_t bytes, const char* instruction) {
  const int count = cluster->grid.allocation_count;
  if (!count) fault("%s at %p is outside every allocation: there is none", instruction, pointer);
  const Allocation* nearest = allocation_below(pointer);
  if (holds(*nearest, pointer, bytes)) {
    cluster->last_allocation = *nearest;
    return;
  }
  const Allocation* next = nearest + 1;
  if (next < cluster->grid.allocations + count && next->begin - pointer < pointer - nearest->end) {
    nearest = next;
  }
  fault("%s of %zu bytes at %p is outside every allocation: byte %td of the nearest, of %td bytes",
        instruction, bytes, pointer, pointer - nearest->begin, nearest->end - nearest->begin);
}

}  // namespace

void require_global(const void* pointer, size_t bytes, int alignment, const char* instruction) {
  const char* first = static_cast<const char*>(pointer);
  if (!holds(cluster->last_allocation, first, bytes)) find_allocation(first, bytes, instruction);
  if (uint64(pointer) & (alignment - 1)) {
    fault("%s at %p is not aligned to %d bytes", instruction, pointer, alignment);
  }
}

void require_shared(const void* pointer, size_t bytes, int alignment, const char* instruction) {
  const size_t offset = uint64(pointer) - uint64(self->block->shared);
  const size_t size = cluster->grid.shared_bytes;
  if (offset > size || bytes > size - offset) {
    fault("%s of %zu bytes at byte %td is outside the block's %zu bytes of shared memory",
          instruction, bytes, offset, size);
  }
  if (offset & (alignment - 1)) {
    fault("%s at shared byte %zu is not aligned to %d bytes", instruction, offset, alignment);
  }
}

void* checked_global(const void* pointer, int bytes, const char* instruction) {
  require_global(pointer, bytes, bytes, instruction);
  return const_cast<void*>(pointer);
}

void* checked_shared(const void* pointer, int bytes, const char* instruction) {
  require_shared(pointer, bytes, bytes, instruction);
  const long offset = static_cast<const char*>(pointer) - self->block->shared;
  self->block->accesses[offset / 16] = {self, self->proxy_fences};
  return const_cast<void*>(pointer);
}

const void* checked_operand(const void* pointer, int bytes) {
  require_shared(pointer, bytes, bytes, "load_operand");
  return pointer;
}

void fence_async_proxy() { ++self->proxy_fences; }

void require_fenced(const Block& block, const char* shared, int bytes, const char* instruction) {
  const long first = shared - block.shared;
  for (long offset = first; offset < first + bytes; offset += 16) {
    const auto [thread, proxy_fences] = block.accesses[offset / 16];
    if (thread && thread->proxy_fences == proxy_fences) {
      fault("%s reaches shared byte %ld, which thread %d used with no proxy fence after it",
            instruction, offset, thread->index);
    }
  }
}

char* shared_memory() { return self->block->shared; }

uint32 shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - self->block->shared + first_shared_address;
}

// Clusters run one after another, so a flag that is not yet raised never will be.
void wait_for_flag(const uint64* flag, uint64 value) {
  require_global(flag, sizeof(*flag), sizeof(*flag), "wait_for_flag");
  if (*flag != value) fault("waits for a flag that no earlier block raised");
}

void cp_async(void* target, const void* source, int bytes, int valid) {
  if (valid < 0 || valid > bytes) fault("cp_async of %d bytes has %d valid", bytes, valid);
  require_shared(target, bytes, bytes, "cp_async");
  if (valid) require_global(source, valid, bytes, "cp_async");
  AsyncCopy& copy = self->copies.add();
  copy.target = target;
  copy.bytes = bytes;
  if (valid) memcpy(copy.data, source, valid);
  memset(target, poison, bytes);
}

void cp_async_commit() { ++self->copies.commits; }

void cp_async_wait(int pending) {
  self->copies.finish_all_but(
      pending, [](const AsyncCopy& copy) { memcpy(copy.target, copy.data, copy.bytes); });
}

// The copies land as TMA's do: when a thread waits for the barrier's phase.
void cp_async_arrive(uint64* word) {
  Mbarrier& barrier = find_mbarrier(word, *self->block, "cp_async_arrive");
  int bytes = 0;
  for (const AsyncCopy& copy : self->copies.queued) {
    barrier.loads.push_back({static_cast<char*>(copy.target), {copy.data, copy.data + copy.bytes}});
    bytes += copy.bytes;
  }
  self->copies.queued.clear();
  mbarrier_arrive(word, self->block->rank, bytes);
}

}  // namespace pycutlass::machine
