#include "torch_plugin/replay/pass_runner.h"

#include <c10/util/Exception.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <format>
#include <memory>
#include <print>
#include <stdexcept>
#include <system_error>

namespace snugfit::replay {
namespace {

constexpr uint64_t kCapacityStep = uint64_t{2} << 20;
constexpr uint64_t kInitialStrideSteps = 16;
constexpr uint64_t kMaxCapacity = uint64_t{1} << 44;
constexpr std::chrono::seconds kProgressInterval{5};

// Written by the child process and read by its parent, in shared memory.
struct SharedResult {
  std::atomic<uint64_t> progress = 0;
  bool has_result = false;
  PassResult result;
  std::array<char, 2048> error{};
};

void check_system_call(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

std::shared_ptr<SharedResult> make_shared_result() {
  void* memory = mmap(nullptr, sizeof(SharedResult), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check_system_call(memory != MAP_FAILED, "mmap");
  return {new (memory) SharedResult,
          [](SharedResult* shared) { munmap(shared, sizeof(SharedResult)); }};
}

[[noreturn]] void run_child(const trace::Trace& trace, const PassConfig& pass,
                            SharedResult& shared) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto store_error = [&](const char* text) {
    std::string_view(text).copy(shared.error.data(), shared.error.size() - 1);
  };
  try {
    shared.result = run_pass(trace, pass, shared.progress);
    shared.has_result = true;
  } catch (const c10::Error& error) {
    store_error(error.what_without_backtrace());
  } catch (const std::exception& error) {
    store_error(error.what());
  }
  _exit(0);
}

// The interval spans passes and traces, so that many short passes also report progress.
bool is_progress_due() {
  static auto last_report_time = std::chrono::steady_clock::now();
  const auto now = std::chrono::steady_clock::now();
  if (now - last_report_time < kProgressInterval) return false;
  last_report_time = now;
  return true;
}

}  // namespace

std::string PassRunner::describe_pass(const PassConfig& pass) const {
  return std::format("{}: {} on a {} MiB device", trace_name_, get_allocator_name(pass.allocator),
                     pass.capacity_bytes >> 20);
}

void PassRunner::wait_for_pipe_close(int pipe, const PassConfig& pass,
                                     const std::atomic<uint64_t>& progress) const {
  pollfd poll_entry{.fd = pipe, .events = POLLIN, .revents = 0};
  do {
    if (!is_progress_due()) continue;
    const uint64_t percent = progress * 100 / trace_.allocation_count;
    std::println(stderr, "replaying {}: {}", describe_pass(pass),
                 pass.is_timed ? "timing" : std::format("{}%", percent));
  } while (poll(&poll_entry, 1, 1000) == 0);
}

PassResult PassRunner::run(const PassConfig& pass) const {
  const std::shared_ptr<SharedResult> shared = make_shared_result();
  std::array<int, 2> pipe_fds{};
  check_system_call(pipe(pipe_fds.data()) == 0, "pipe");
  const pid_t child = fork();
  if (child == 0) run_child(trace_, pass, *shared);
  close(pipe_fds[1]);
  if (child > 0) wait_for_pipe_close(pipe_fds[0], pass, shared->progress);
  close(pipe_fds[0]);
  check_system_call(child > 0, "fork");
  int status = 0;
  check_system_call(waitpid(child, &status, 0) == child, "waitpid");
  if (shared->has_result) return shared->result;

  std::string cause = shared->error.data();
  if (cause.empty()) {
    cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the pass ended with no result";
  }
  throw std::runtime_error(std::format("{} failed after {} allocations: {}", describe_pass(pass),
                                       shared->progress.load(), cause));
}

uint64_t PassRunner::find_min_capacity(const PassConfig& base_pass) const {
  const auto fits = [&](uint64_t step_count) {
    PassConfig pass = base_pass;
    pass.capacity_bytes = step_count * kCapacityStep;
    if (pass.capacity_bytes > kMaxCapacity) {
      throw std::runtime_error(
          std::format("{}: {} runs out of memory at every capacity up to {} TiB", trace_name_,
                      get_allocator_name(pass.allocator), kMaxCapacity >> 40));
    }
    return run(pass).is_finished;
  };
  const uint64_t live_bytes = std::max<uint64_t>(std::ranges::max(trace_.peak_live_bytes), 1);
  uint64_t failing_steps = (live_bytes - 1) / kCapacityStep;
  uint64_t stride = kInitialStrideSteps;
  for (; !fits(failing_steps + stride); stride *= 2) failing_steps += stride;
  while (stride > 1) {
    stride /= 2;
    if (!fits(failing_steps + stride)) failing_steps += stride;
  }
  return (failing_steps + 1) * kCapacityStep;
}

}  // namespace snugfit::replay
