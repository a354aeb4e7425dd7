#include "tests/support/host_allocation_hooks.h"

#include <atomic>
#include <cstdlib>
#include <new>
#include <utility>

// Linker symbols for the bounds of the executable's code.
extern "C" const char __executable_start[];
extern "C" const char etext[];

namespace snugfit::test {
namespace {

struct alignas(std::max_align_t) Header {
  std::size_t counted_bytes;
};

std::atomic<std::size_t> bytes_in_use = 0;
thread_local FaultPlan fault_plan;

bool should_fail() {
  if (fault_plan.countdown == 0) return false;
  const bool must_fail = fault_plan.countdown == 1;
  if (!must_fail || !fault_plan.is_persistent) --fault_plan.countdown;
  fault_plan.was_injected = fault_plan.was_injected || must_fail;
  return must_fail;
}

void* allocate_host_memory(std::size_t bytes, const void* caller) {
  const bool is_from_executable = caller >= __executable_start && caller < etext;
  if (is_from_executable && should_fail()) return nullptr;
  auto* header = static_cast<Header*>(std::malloc(sizeof(Header) + bytes));
  if (header == nullptr) return nullptr;
  header->counted_bytes = is_from_executable ? bytes : 0;
  bytes_in_use.fetch_add(header->counted_bytes, std::memory_order_relaxed);
  return header + 1;
}

void* throw_if_null(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

[[gnu::noinline]] void free_host_memory(void* memory) {
  if (memory == nullptr) return;
  Header* header = static_cast<Header*>(memory) - 1;
  bytes_in_use.fetch_sub(header->counted_bytes, std::memory_order_relaxed);
  std::free(header);
}

}  // namespace

std::size_t get_host_bytes_in_use() { return bytes_in_use; }

FaultPlan exchange_host_fault(FaultPlan plan) { return std::exchange(fault_plan, plan); }

}  // namespace snugfit::test

using snugfit::test::allocate_host_memory;
using snugfit::test::free_host_memory;
using snugfit::test::throw_if_null;

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  return throw_if_null(allocate_host_memory(bytes, __builtin_return_address(0)));
}
[[gnu::noinline]] void* operator new[](std::size_t bytes) {
  return throw_if_null(allocate_host_memory(bytes, __builtin_return_address(0)));
}
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return allocate_host_memory(bytes, __builtin_return_address(0));
}
[[gnu::noinline]] void* operator new[](std::size_t bytes, const std::nothrow_t&) noexcept {
  return allocate_host_memory(bytes, __builtin_return_address(0));
}
void operator delete(void* memory) noexcept { free_host_memory(memory); }
void operator delete[](void* memory) noexcept { free_host_memory(memory); }
void operator delete(void* memory, std::size_t) noexcept { free_host_memory(memory); }
void operator delete[](void* memory, std::size_t) noexcept { free_host_memory(memory); }
