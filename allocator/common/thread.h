// Starts the library's background threads.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace snugfit {

// Blocks every signal in the calling thread, and restores the previous mask on destruction.
class ScopedSignalBlock {
 public:
  ScopedSignalBlock() {
    sigset_t all_signals;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_BLOCK, &all_signals, &previous_mask_);
  }
  ~ScopedSignalBlock() { pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }
  ScopedSignalBlock(const ScopedSignalBlock&) = delete;
  ScopedSignalBlock& operator=(const ScopedSignalBlock&) = delete;

 private:
  sigset_t previous_mask_{};
};

// Runs `function` on a new thread that inherits a full signal mask, so it can never receive one of
// the program's signals. `name` is a literal of at most 15 characters. Throws std::system_error.
template <typename Function>
std::thread start_background_thread(const char* name, Function function) {
  const ScopedSignalBlock signal_block;
  std::thread thread(std::move(function));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace snugfit
