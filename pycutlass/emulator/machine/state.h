// The state of the one cluster that is running, and what the machine's parts offer each other.
#pragma once
#include <vector>

#include "fiber.h"
#include "machine.h"

namespace pycutlass::machine {

constexpr int poison = 0xff;  // -1 as an integer, and NaN in every float type
constexpr int warp_threads = 32;
constexpr int warpgroup_threads = 128;
constexpr int named_barriers = 16;
constexpr uint32 first_shared_address = 1024;  // as on Hopper, which keeps the first for itself

struct Allocation {
  const char *begin, *end;
};

// Grid in library.py mirrors this.
struct Grid {
  const KernelRecord* kernel;
  const void* parameters;
  const Allocation* allocations;  // in order of address
  int allocation_count;
  int blocks, threads, cluster_blocks, shared_bytes, sm_count;
  bool reverse;
};

// Asynchronous work in the order of issue, which a wait takes out by commit group.
template <class Work>
struct CommitQueue {
  std::vector<Work> queued;
  int commits = 0;

  Work& add() {
    queued.emplace_back().group = commits;
    return queued.back();
  }
  bool has_due(int pending) const { return !queued.empty() && is_due(queued[0], pending); }
  bool is_due(const Work& work, int pending) const { return work.group < commits - pending; }

  template <class Finish>
  void finish_all_but(int pending, Finish finish) {
    auto work = queued.begin();
    for (; work != queued.end() && is_due(*work, pending); ++work) finish(*work);
    queued.erase(queued.begin(), work);
  }
};

struct AsyncCopy {
  int group, bytes;
  void* target;
  char data[16];
};

struct TmaStore {
  int group;
  TensorMap map;
  BoxOrigin at;
  const char* source;
  std::vector<char> at_issue;
};

struct TmaLoad {
  char* target;
  std::vector<char> data;
};

struct Wgmma {
  int group, n;
  uint32* d;
  WgmmaOperand a, b;
  bool accumulate;
};

struct Thread;
struct Block;

// Where a run of whole warps waits for each other.
struct Meeting {
  int first_warp = 0, warp_count = 0;
  int alive = 0, arrived = 0;
  const char* instruction = nullptr;
  bool needs_everyone = false;
};

struct Mbarrier {
  int arrivals, awaited, parity = 0;
  int awaited_bytes = 0;
  std::vector<TmaLoad> loads = {};
  std::vector<Thread*> waiters = {};
};

// The last ordinary load or store of 16 bytes of shared memory.
struct OrdinaryAccess {
  const Thread* thread;
  int proxy_fences;  // that the thread had passed by then
};

struct Block {
  int index, rank;
  char* shared;
  std::vector<OrdinaryAccess> accesses;
  Meeting meeting;
  std::vector<Meeting> warpgroups;
  Meeting named[named_barriers];
  std::vector<Mbarrier> mbarriers;
};

struct Warp {
  Thread* lanes;
  uint32 alive = 0, runnable = 0;  // a bit for each lane
  Meeting meeting;
};

struct Thread {
  Fiber fiber;
  Warp* warp;
  Block* block;
  int index;
  const char* waiting_in = nullptr;
  const void* waiting_on = nullptr;  // the mbarrier, if it is one
  void* operands;                    // what it brought to a meeting
  bool has_fenced_wgmma = false;
  int proxy_fences = 0;
  CommitQueue<AsyncCopy> copies;
  CommitQueue<TmaStore> stores;
  CommitQueue<Wgmma> wgmmas;
};

struct Cluster {
  Grid grid;
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  std::vector<Thread> threads;
  Meeting meeting;
  std::vector<Thread*> yielded;
  Allocation last_allocation = {};
};

inline Cluster* cluster;
inline Thread* self;

// Ends the launch, blaming the running thread.
[[noreturn, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

// Suspends the running thread until another wakes it.
void block_in(const char* instruction);
void wake(Thread& thread);

// Resumes once every other thread is blocked: the worst moment for whatever comes next.
void let_others_run();

// Waits for the meeting's other threads. Given `work`, all must be alive, and the last to come
// runs it on their array. Threads are at the same instruction if they name it by the same pointer.
void meet(Meeting& meeting, const char* instruction, void (*work)(Thread* members) = nullptr);

void require_global(const void* pointer, size_t bytes, int alignment, const char* instruction);
void require_shared(const void* pointer, size_t bytes, int alignment, const char* instruction);

// TMA is ordered after an ordinary access only by a proxy fence in the thread that made it.
void require_fenced(const Block& block, const char* shared, int bytes, const char* instruction);

// The cluster's block of that rank, which must not have exited.
Block& live_block(int rank, const char* instruction);

// The barrier of `block` that lies where `barrier` does in the running thread's block.
Mbarrier& find_mbarrier(const uint64* barrier, Block& block, const char* instruction);
void wake_waiters(Mbarrier& barrier);

// Where a swizzle for lines of 16 (none), 32, 64 or 128 bytes puts a shared address.
inline uint32 swizzle(uint32 address, uint32 line_bytes) {
  return address ^ (address >> 3 & (line_bytes - 16));
}

}  // namespace pycutlass::machine
