// Stacks, and a switch between them that makes no system call.
#pragma once

namespace pycutlass::machine {

// A suspended fiber is its stack pointer: its registers lie on its stack.
using Fiber = void*;

extern "C" void pycutlass_switch_fiber(Fiber* suspended, Fiber resumed);

// A fiber on stack number `slot` that starts in `entry`, which must never return. Null if there is
// no memory for the stack.
Fiber make_fiber(int slot, void (*entry)());

}  // namespace pycutlass::machine
