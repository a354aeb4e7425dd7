#pragma once

#include <cstdint>
#include <string>

#include "torch_plugin/replay/pass.h"
#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::replay {

// Runs passes over one trace, each in a child process, because an installed allocator cannot be
// reset. Periodically prints progress to standard error.
class PassRunner {
 public:
  PassRunner(const std::string& trace_name, const trace::Trace& trace)
      : trace_name_(trace_name), trace_(trace) {}

  // Throws std::runtime_error if the allocator fails or causes a simulator violation.
  PassResult run(const PassConfig& pass) const;

  // Returns the smallest capacity at which `base_pass` finishes, by bisection in 2 MiB steps.
  uint64_t find_min_capacity(const PassConfig& base_pass) const;

 private:
  std::string describe_pass(const PassConfig& pass) const;
  void wait_for_pipe_close(int pipe, const PassConfig& pass,
                           const std::atomic<uint64_t>& progress) const;

  const std::string& trace_name_;
  const trace::Trace& trace_;
};

}  // namespace snugfit::replay
