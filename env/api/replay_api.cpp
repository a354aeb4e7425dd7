#include "env/api/replay_api.h"

#include "env/api/global_allocator.h"

void snugfit_assume_hooks() { snugfit::get_global_allocator().set_has_hooks(true); }

void snugfit_set_clock(uint64_t (*read_microseconds)()) {
  snugfit::get_global_allocator().update_options([=](snugfit::Options& options) {
    options.read_clock = [=] { return std::chrono::microseconds(read_microseconds()); };
  });
}
