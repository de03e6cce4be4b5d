// Barriers that count arrivals and bytes. The TMA loads on one land when a thread waits for them.
#include <string.h>

#include "state.h"

namespace pycutlass::machine {
namespace {

// A barrier's word in shared memory is this plus its number, so a stray store to it shows.
constexpr uint64 mbarrier_tag = 0x6d62'6172'0000'0000;
constexpr int largest_count = (1 << 20) - 1;

bool end_phase_if_met(Mbarrier& barrier) {
  if (barrier.awaited || barrier.awaited_bytes) return false;
  barrier.parity ^= 1;
  barrier.awaited = barrier.arrivals;
  wake_waiters(barrier);
  return true;
}

// Lands no more than ends the phase: a load that nobody expected stays poison.
void land_loads(Mbarrier& barrier) {
  auto load = barrier.loads.begin();
  for (; load != barrier.loads.end() && !barrier.awaited; ++load) {
    memcpy(load->target, load->data.data(), load->data.size());
    barrier.awaited_bytes -= load->data.size();
    end_phase_if_met(barrier);
  }
  barrier.loads.erase(barrier.loads.begin(), load);
}

bool has_ended(Mbarrier& barrier, int parity) {
  if (parity != 0 && parity != 1) fault("an mbarrier has no phase of parity %d", parity);
  if (barrier.parity == parity) land_loads(barrier);
  return barrier.parity != parity;
}

}  // namespace

void wake_waiters(Mbarrier& barrier) {
  for (Thread* waiter : barrier.waiters) wake(*waiter);
  barrier.waiters.clear();
}

Mbarrier& find_mbarrier(const uint64* barrier, Block& block, const char* instruction) {
  require_shared(barrier, 8, 8, instruction);
  const long offset = reinterpret_cast<const char*>(barrier) - self->block->shared;
  const uint64 number = *reinterpret_cast<const uint64*>(block.shared + offset) - mbarrier_tag;
  if (number >= block.mbarriers.size()) {
    fault("%s: the mbarrier at shared byte %ld of block %d is uninitialised or overwritten",
          instruction, offset, block.index);
  }
  return block.mbarriers[number];
}

void mbarrier_init(uint64* barrier, int arrivals) {
  require_shared(barrier, 8, 8, "mbarrier_init");
  if (arrivals < 1 || arrivals > largest_count) fault("mbarrier_init for %d arrivals", arrivals);
  *barrier = mbarrier_tag + self->block->mbarriers.size();
  self->block->mbarriers.push_back({.arrivals = arrivals, .awaited = arrivals});
}

void mbarrier_arrive(uint64* word, int rank, int expected_bytes) {
  const char* instruction = "mbarrier_arrive";
  Mbarrier& barrier = find_mbarrier(word, live_block(rank, instruction), instruction);
  if (expected_bytes < 0 || expected_bytes > largest_count - barrier.awaited_bytes) {
    fault("mbarrier_arrive expects %d bytes, which the barrier cannot count", expected_bytes);
  }
  if (!barrier.awaited) {
    fault("mbarrier_arrive on a phase that has all its %d arrivals and still awaits %d bytes",
          barrier.arrivals, barrier.awaited_bytes);
  }
  barrier.awaited_bytes += expected_bytes;
  if (--barrier.awaited) return;
  // Whoever this frees goes first, to spoil anything that was released too soon.
  if (end_phase_if_met(barrier)) return let_others_run();
  wake_waiters(barrier);
}

bool mbarrier_test(uint64* word, int parity) {
  return has_ended(find_mbarrier(word, *self->block, "mbarrier_test"), parity);
}

void mbarrier_wait(uint64* word, int parity) {
  while (true) {
    Mbarrier& barrier = find_mbarrier(word, *self->block, "mbarrier_wait");
    if (has_ended(barrier, parity)) return;
    barrier.waiters.push_back(self);
    self->waiting_on = word;
    block_in("mbarrier_wait");
    self->waiting_on = nullptr;
  }
}

}  // namespace pycutlass::machine
