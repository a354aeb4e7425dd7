#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>

namespace snugfit::sim {

// A sparse memfd that stores the contents of all of one process's allocations. Offsets are never
// reused. Zeros are stored as holes, so memory that only kernels write uses no host memory.
class PageFile {
 public:
  // Create this process's file, or open another's. Both throw CudaError if a system call fails.
  static std::shared_ptr<PageFile> create();
  static std::shared_ptr<PageFile> open(pid_t pid, int descriptor);

  explicit PageFile(int descriptor);
  PageFile(const PageFile&) = delete;
  PageFile& operator=(const PageFile&) = delete;
  ~PageFile();

  int get_descriptor() const { return descriptor_; }
  ino_t get_inode() const;

  void read(uint64_t offset, void* target, uint64_t bytes) const;
  void write(uint64_t offset, const void* source, uint64_t bytes) const;
  void fill(uint64_t offset, uint32_t pattern, uint64_t bytes) const;
  void copy_from(const PageFile& source, uint64_t source_offset, uint64_t target_offset,
                 uint64_t bytes) const;

  // Each user of a shared range holds a read lock on it, which the kernel releases when the
  // descriptor closes or the process exits. The last release discards the contents.
  void retain_range(uint64_t offset, uint64_t bytes) const;
  void release_range(uint64_t offset, uint64_t bytes) const;
  // Returns a new descriptor that retains the range, with its file position at `offset`.
  int export_range(uint64_t offset, uint64_t bytes) const;

 private:
  void punch_hole(uint64_t offset, uint64_t bytes) const;

  int descriptor_;
  pid_t owner_pid_;
};

}  // namespace snugfit::sim
