// Where a thread is, and its plain meetings with the others.
#include "state.h"

namespace pycutlass::machine {
namespace {

// A named barrier counts threads, so it goes on waiting for one that has exited.
void meet_at(int barrier, int first_warp, int count, const char* instruction) {
  Meeting& meeting = self->block->named[barrier];
  meeting.first_warp = self->block->meeting.first_warp + first_warp;
  meeting.warp_count = count;
  meeting.alive = count * warp_threads;
  meet(meeting, instruction);
}

}  // namespace

int thread_index() { return self->index; }
int block_index() { return self->block->index; }
int grid_blocks() { return cluster->grid.blocks; }
int sm_index() { return self->block->index % cluster->grid.sm_count; }
int cluster_rank() { return self->block->rank; }

void sync_warp() { meet(self->warp->meeting, "sync_warp"); }
void sync_block() { meet(self->block->meeting, "sync_block"); }
void sync_cluster() { meet(cluster->meeting, "sync_cluster"); }

void sync_warps(int run, int count) {
  if (count == 1) return sync_warp();
  const int warp = self->index / warp_threads;
  if (run != warp / count || run < 1 || run >= named_barriers - 1)
    fault("sync_warps of %d names run %d in warp %d", count, run, warp);
  meet_at(run, run * count, count, "sync_warps");
}

void sync_last_warps(int count) {
  const int warp = self->index / warp_threads, first = self->block->meeting.warp_count - count;
  if (warp < first) fault("sync_last_warps of %d is called in warp %d", count, warp);
  meet_at(named_barriers - 1, first, count, "sync_last_warps");
}

// The real one is a shuffle, which part of a warp cannot do alone.
int warp_index() {
  meet(self->warp->meeting, "warp_index");
  return self->index / warp_threads;
}

bool elect_one() {
  meet(self->warp->meeting, "elect_one", [](Thread*) {});
  return self == self->warp->lanes;
}

uint32 shuffle_xor(uint32 value, int mask) {
  struct Shuffle {
    uint32 given, taken;
    int mask;
  } mine{value, 0, mask & (warp_threads - 1)};
  self->operands = &mine;
  meet(self->warp->meeting, "shuffle_xor", [](Thread* lanes) {
    for (int lane = 0; lane < warp_threads; ++lane) {
      Shuffle& shuffle = *static_cast<Shuffle*>(lanes[lane].operands);
      shuffle.taken = static_cast<Shuffle*>(lanes[lane ^ shuffle.mask].operands)->given;
    }
  });
  return mine.taken;
}

Block& live_block(int rank, const char* instruction) {
  const int blocks = cluster->grid.cluster_blocks;
  if (rank < 0 || rank >= blocks) {
    fault("%s names rank %d in a cluster of %d", instruction, rank, blocks);
  }
  Block& block = cluster->blocks[rank];
  if (!block.meeting.alive) {
    fault("%s reaches block %d, which has exited", instruction, block.index);
  }
  return block;
}

}  // namespace pycutlass::machine
