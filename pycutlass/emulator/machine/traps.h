// Turns a kernel's wild pointer, stack overflow or division by zero into a fault, while in scope.
#pragma once
#include <pthread.h>
#include <signal.h>

#include "state.h"

namespace pycutlass::machine {

class Traps {
 public:
  Traps() {
    owner = pthread_self();
    const stack_t stack{.ss_sp = handler_stack, .ss_flags = 0, .ss_size = sizeof(handler_stack)};
    sigaltstack(&stack, &earlier_stack);
    struct sigaction action = {};
    action.sa_handler = handle;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;  // the handler never returns to unblock the signal
    for (int i = 0; i < count; ++i) sigaction(signals[i], &action, &earlier_actions[i]);
  }

  ~Traps() {
    restore_actions();
    sigaltstack(&earlier_stack, nullptr);
  }

 private:
  static void restore_actions() {
    for (int i = 0; i < count; ++i) sigaction(signals[i], &earlier_actions[i], nullptr);
  }

  static void handle(int signal) {
    // Another thread's instruction will trap again, into the handler that it expects.
    if (!self || !pthread_equal(pthread_self(), owner)) return restore_actions();
    if (signal == SIGFPE) fault("integer division by zero, or of the lowest value by -1");
    fault("an unchecked pointer is wild, or the stack overflowed");
  }

  static constexpr int count = 3;
  static constexpr int signals[count] = {SIGSEGV, SIGBUS, SIGFPE};
  static inline pthread_t owner;
  static inline struct sigaction earlier_actions[count];
  alignas(64) static inline char handler_stack[128 << 10];
  stack_t earlier_stack;
};

}  // namespace pycutlass::machine
