#include "fiber.h"

#include <string.h>
#include <sys/mman.h>

#include <vector>

// A frame is the registers that a callee must keep, one of them the address to resume at.
#if defined(__x86_64__)
constexpr int frame_words = 8;  // one spare, so that the entry sees the alignment of a call
constexpr int resume_word = 6;
asm(R"(
  .pushsection .text
  .globl pycutlass_switch_fiber
  .hidden pycutlass_switch_fiber
  .type pycutlass_switch_fiber, @function
pycutlass_switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int frame_words = 20;
constexpr int resume_word = 11;
asm(R"(
  .pushsection .text
  .balign 4
  .globl pycutlass_switch_fiber
  .hidden pycutlass_switch_fiber
  .type pycutlass_switch_fiber, %function
pycutlass_switch_fiber:
  sub sp, sp, 160
  stp x19, x20, [sp, 0]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, 0]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]
  ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  add sp, sp, 160
  ret
  .popsection
)");
#else
#error "the emulator runs on x86-64 and aarch64"
#endif

namespace pycutlass::machine {
namespace {

constexpr size_t guard_bytes = 64 << 10;  // a whole page at every page size
constexpr size_t stack_bytes = 256 << 10;

// Kept for the next launch: only the pages that a thread touches take memory.
std::vector<char*> stack_tops;

bool add_stack() {
  void* mapping = mmap(nullptr, guard_bytes + stack_bytes, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return false;
  char* bottom = static_cast<char*>(mapping) + guard_bytes;
  if (mprotect(bottom, stack_bytes, PROT_READ | PROT_WRITE) != 0) {
    munmap(mapping, guard_bytes + stack_bytes);
    return false;
  }
  // Staggered, or the lanes of a warp would all fall in the same cache sets.
  stack_tops.push_back(bottom + stack_bytes - stack_tops.size() % 32 * 1088);
  return true;
}

}  // namespace

Fiber make_fiber(int slot, void (*entry)()) {
  while (int(stack_tops.size()) <= slot) {
    if (!add_stack()) return nullptr;
  }
  void** frame = reinterpret_cast<void**>(stack_tops[slot]) - frame_words;
  memset(frame, 0, frame_words * sizeof(void*));
  frame[resume_word] = reinterpret_cast<void*>(entry);
  return frame;
}

}  // namespace pycutlass::machine
