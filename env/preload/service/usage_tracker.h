// Tracks the memory that external libraries use on one device, for the limit and for the report.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "allocator/heap.h"
#include "allocator/report/report_input.h"

namespace snugfit::preload {

class UsageTracker {
 public:
  // Counts `bytes` as used for the lifetime of the object.
  class ScopedUsage {
   public:
    ScopedUsage(UsageTracker& tracker, std::size_t bytes, std::string_view library_name);
    ~ScopedUsage();
    ScopedUsage(const ScopedUsage&) = delete;
    ScopedUsage& operator=(const ScopedUsage&) = delete;

    std::size_t get_bytes() const { return bytes_; }
    void set_owner(std::string_view library_name);

   private:
    UsageTracker& usage_tracker_;
    std::size_t bytes_;
    std::string_view library_name_;
  };

  explicit UsageTracker(ExternalMemoryClient& heap) : heap_(heap) {}

  // Returns null if `bytes` would exceed the limit. `library_name` must outlive the tracker.
  std::unique_ptr<ScopedUsage> try_add_usage(std::size_t bytes, std::string_view library_name);
  std::vector<report::LibraryUsage> get_library_usage();

 private:
  ExternalMemoryClient& heap_;
  std::mutex mutex_;
  std::map<std::string_view, std::size_t> bytes_by_library_;
};

}  // namespace snugfit::preload
