// Runs a cluster's threads one at a time, each until it blocks.
//
// A warp keeps the processor while any lane can run, and then the first warp that can run takes
// it. So one warp gets as far ahead of the rest as the kernel's barriers allow.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "plain_floats.h"
#include "state.h"
#include "traps.h"

namespace pycutlass::machine {
namespace {

Fiber host;
char fault_text[1024];

[[gnu::format(printf, 1, 2)]] void add_to_fault(const char* format, ...) {
  const size_t used = strlen(fault_text);
  va_list values;
  va_start(values, format);
  vsnprintf(fault_text + used, sizeof(fault_text) - used, format, values);
  va_end(values);
}

[[noreturn]] void return_to_host() {
  Fiber abandoned;
  self = nullptr;
  pycutlass_switch_fiber(&abandoned, host);
  __builtin_unreachable();
}

uint32 lane_bit(const Thread& thread) { return 1u << (thread.index & (warp_threads - 1)); }
bool is_alive(const Thread& thread) { return thread.warp->alive & lane_bit(thread); }

bool wait_together(const Thread& one, const Thread& other) {
  return is_alive(one) && is_alive(other) && one.block == other.block &&
         one.waiting_in == other.waiting_in && one.waiting_on == other.waiting_on;
}

[[noreturn]] void report_deadlock() {
  add_to_fault("deadlock");
  const std::vector<Thread>& threads = cluster->threads;
  const char* separator = ":";
  for (size_t first = 0, last = 0; first < threads.size(); first = ++last) {
    const Thread& thread = threads[first];
    if (!is_alive(thread)) continue;
    while (last + 1 < threads.size() && wait_together(thread, threads[last + 1])) ++last;
    add_to_fault("%s block %d, threads %d to %d, in %s", separator, thread.block->index,
                 thread.index, threads[last].index, thread.waiting_in);
    if (thread.waiting_on) {
      add_to_fault(" on shared byte %td",
                   static_cast<const char*>(thread.waiting_on) - thread.block->shared);
    }
    separator = ";";
  }
  return_to_host();
}

Warp* first_runnable_warp() {
  const int count = cluster->warps.size();
  for (int i = 0; i < count; ++i) {
    Warp& warp = cluster->warps[cluster->grid.reverse ? count - 1 - i : i];
    if (warp.runnable) return &warp;
  }
  if (cluster->yielded.empty()) return nullptr;
  Thread* oldest = cluster->yielded.front();
  cluster->yielded.erase(cluster->yielded.begin());
  wake(*oldest);
  return oldest->warp;
}

// Hands over to a lane of `preferred` if one can run, else to the first thread that can.
void switch_from(Fiber& suspended, Warp* preferred) {
  Warp* warp = preferred && preferred->runnable ? preferred : first_runnable_warp();
  if (!warp) cluster->meeting.alive ? report_deadlock() : return_to_host();
  const int lane =
      cluster->grid.reverse ? 31 - __builtin_clz(warp->runnable) : __builtin_ctz(warp->runnable);
  warp->runnable &= ~(1u << lane);
  Thread* next = warp->lanes + lane;
  if (next == self) return;
  self = next;
  pycutlass_switch_fiber(&suspended, next->fiber);
}

void release(Meeting& meeting) {
  meeting.arrived = 0;
  Warp* warps = &cluster->warps[meeting.first_warp];
  for (int i = 0; i < meeting.warp_count; ++i) warps[i].runnable = warps[i].alive;
}

void leave(Meeting& meeting) {
  --meeting.alive;
  if (!meeting.arrived) return;
  if (meeting.needs_everyone) fault("exited while others wait for it in %s", meeting.instruction);
  if (meeting.arrived == meeting.alive) release(meeting);
}

void run_thread() {
  cluster->grid.kernel->run(cluster->grid.parameters);
  Block& block = *self->block;
  if (!self->stores.queued.empty()) fault("exited before a wait covered its tma_store");
  if (!self->wgmmas.queued.empty()) fault("exited before a wait covered its wgmma");
  self->warp->alive &= ~lane_bit(*self);
  leave(self->warp->meeting);
  leave(block.warpgroups[self->index / warpgroup_threads]);
  leave(block.meeting);
  leave(cluster->meeting);
  if (!block.meeting.alive) {
    for (const Mbarrier& barrier : block.mbarriers) {
      if (!barrier.loads.empty()) fault("the block exited before a wait covered a tma_load to it");
    }
  }
  switch_from(self->fiber, self->warp);
}

void enrol(Meeting& meeting, int warp) {
  if (!meeting.alive++) meeting.first_warp = warp;
  meeting.warp_count = warp + 1 - meeting.first_warp;
}

bool populate(int first_block, char* shared, size_t shared_stride) {
  const Grid& grid = cluster->grid;
  const int block_warps = (grid.threads + warp_threads - 1) / warp_threads;
  for (int rank = 0; rank < grid.cluster_blocks; ++rank) {
    Block& block = cluster->blocks[rank];
    block.index = first_block + rank;
    block.rank = rank;
    block.shared = shared + rank * shared_stride;
    block.accesses.resize(shared_stride / 16);
    block.warpgroups = std::vector<Meeting>((block_warps + 3) / 4);
    for (int index = 0; index < grid.threads; ++index) {
      const int slot = rank * grid.threads + index;
      const int warp_number = rank * block_warps + index / warp_threads;
      Thread& thread = cluster->threads[slot];
      Warp& warp = cluster->warps[warp_number];
      thread.fiber = make_fiber(slot, run_thread);
      if (!thread.fiber) return false;
      thread.warp = &warp;
      thread.block = &block;
      thread.index = index;
      if (!warp.alive) warp.lanes = &thread;
      warp.runnable = warp.alive |= lane_bit(thread);
      enrol(warp.meeting, warp_number);
      enrol(block.warpgroups[index / warpgroup_threads], warp_number);
      enrol(block.meeting, warp_number);
      enrol(cluster->meeting, warp_number);
    }
  }
  return true;
}

}  // namespace

void fault(const char* format, ...) {
  char cause[sizeof(fault_text) / 2];
  va_list values;
  va_start(values, format);
  vsnprintf(cause, sizeof(cause), format, values);
  va_end(values);
  add_to_fault("block %d, thread %d: %s", self->block->index, self->index, cause);
  return_to_host();
}

void wake(Thread& thread) { thread.warp->runnable |= lane_bit(thread); }

void block_in(const char* instruction) {
  self->waiting_in = instruction;
  switch_from(self->fiber, self->warp);
}

void let_others_run() {
  cluster->yielded.push_back(self);
  switch_from(self->fiber, self->warp);
}

void meet(Meeting& meeting, const char* instruction, void (*work)(Thread* members)) {
  if (!meeting.arrived++) {
    meeting.instruction = instruction;
    meeting.needs_everyone = work;
    const int size = &meeting == &self->warp->meeting ? warp_threads : warpgroup_threads;
    if (work && meeting.alive != size) {
      fault("%s needs %d threads, and %d are running", instruction, size, meeting.alive);
    }
  } else if (meeting.instruction != instruction) {
    fault("reached %s while others wait for it in %s", instruction, meeting.instruction);
  }
  if (meeting.arrived < meeting.alive) return block_in(instruction);
  if (work) work(cluster->warps[meeting.first_warp].lanes);
  release(meeting);
  switch_from(self->fiber, meeting.warp_count == 1 ? self->warp : nullptr);
}

// Runs the cluster that starts at `first_block`. Returns what went wrong, or null.
extern "C" [[gnu::visibility("default")]] const char* pycutlass_run_cluster(const Grid* grid,
                                                                            int first_block) {
  const size_t blocks = grid->cluster_blocks;
  const size_t block_warps = (grid->threads + warp_threads - 1) / warp_threads;
  Cluster state{*grid, std::vector<Block>(blocks), std::vector<Warp>(blocks * block_warps),
                std::vector<Thread>(blocks * grid->threads)};
  const size_t shared_stride = (grid->shared_bytes / 1024 + 1) * 1024;
  std::vector<char> shared(blocks * shared_stride + 1024, char(poison));
  cluster = &state;
  if (!populate(first_block, shared.data() + -uint64(shared.data()) % 1024, shared_stride)) {
    return "there is no memory for the threads' stacks";
  }
  fault_text[0] = 0;
  const Traps traps;
  const PlainFloats floats;
  switch_from(host, nullptr);
  return fault_text[0] ? fault_text : nullptr;
}

}  // namespace pycutlass::machine
