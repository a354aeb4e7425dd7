#include "env/simulator/page_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "env/simulator/cuda_names.h"

namespace snugfit::sim {

namespace {

constexpr off_t kFileBytes = off_t{1} << 62;
constexpr uint64_t kChunkBytes = uint64_t{64} << 10;

void check_system_call(bool succeeded) { require(succeeded, CUDA_ERROR_OPERATING_SYSTEM); }

off_t to_off_t(uint64_t value) { return static_cast<off_t>(value); }

// Unlike dup, the new descriptor has its own file position and locks.
int reopen(pid_t pid, int descriptor) {
  const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(descriptor);
  const int reopened = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  check_system_call(reopened >= 0);
  return reopened;
}

// Returns `l_type` after the fcntl call.
int lock_range(int descriptor, int command, short type, uint64_t offset, uint64_t bytes) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = to_off_t(offset);
  lock.l_len = to_off_t(bytes);
  fcntl(descriptor, command, &lock);
  return lock.l_type;
}

}  // namespace

std::shared_ptr<PageFile> PageFile::create() {
  const int descriptor = memfd_create("snugfit-simulated-gpu", MFD_CLOEXEC);
  check_system_call(descriptor >= 0);
  auto file = std::make_shared<PageFile>(descriptor);
  check_system_call(ftruncate(descriptor, kFileBytes) == 0);
  return file;
}

std::shared_ptr<PageFile> PageFile::open(pid_t pid, int descriptor) {
  return std::make_shared<PageFile>(reopen(pid, descriptor));
}

PageFile::PageFile(int descriptor) : descriptor_(descriptor), owner_pid_(getpid()) {}

PageFile::~PageFile() { close(descriptor_); }

ino_t PageFile::get_inode() const {
  struct stat status{};
  check_system_call(fstat(descriptor_, &status) == 0);
  return status.st_ino;
}

void PageFile::read(uint64_t offset, void* target, uint64_t bytes) const {
  for (uint64_t completed_bytes = 0; completed_bytes < bytes;) {
    const ssize_t bytes_read = pread(descriptor_, static_cast<char*>(target) + completed_bytes,
                                     bytes - completed_bytes, to_off_t(offset + completed_bytes));
    require(bytes_read > 0);
    completed_bytes += bytes_read;
  }
}

void PageFile::write(uint64_t offset, const void* source, uint64_t bytes) const {
  for (uint64_t completed_bytes = 0; completed_bytes < bytes; completed_bytes += kChunkBytes) {
    const char* chunk = static_cast<const char*>(source) + completed_bytes;
    const uint64_t size = std::min(kChunkBytes, bytes - completed_bytes);
    if (chunk[0] == 0 && std::memcmp(chunk, chunk + 1, size - 1) == 0) {
      punch_hole(offset + completed_bytes, size);
    } else {
      check_system_call(std::cmp_equal(
          pwrite(descriptor_, chunk, size, to_off_t(offset + completed_bytes)), size));
    }
  }
}

void PageFile::fill(uint64_t offset, uint32_t pattern, uint64_t bytes) const {
  if (pattern == 0) return punch_hole(offset, bytes);
  const std::vector<uint32_t> chunk(std::min(kChunkBytes, bytes) / sizeof pattern + 1, pattern);
  for (uint64_t completed_bytes = 0; completed_bytes < bytes; completed_bytes += kChunkBytes) {
    write(offset + completed_bytes, chunk.data(), std::min(kChunkBytes, bytes - completed_bytes));
  }
}

void PageFile::copy_from(const PageFile& source, uint64_t source_offset, uint64_t target_offset,
                         uint64_t bytes) const {
  std::vector<char> chunk;
  for (uint64_t completed_bytes = 0; completed_bytes < bytes; completed_bytes += chunk.size()) {
    const off_t data_offset =
        lseek(source.descriptor_, to_off_t(source_offset + completed_bytes), SEEK_DATA);
    const uint64_t hole_end =
        data_offset < 0 ? bytes : std::min<uint64_t>(bytes, data_offset - source_offset);
    if (hole_end > completed_bytes)
      punch_hole(target_offset + completed_bytes, hole_end - completed_bytes);
    completed_bytes = hole_end;
    chunk.resize(std::min(kChunkBytes, bytes - completed_bytes));
    source.read(source_offset + completed_bytes, chunk.data(), chunk.size());
    write(target_offset + completed_bytes, chunk.data(), chunk.size());
  }
}

void PageFile::retain_range(uint64_t offset, uint64_t bytes) const {
  lock_range(descriptor_, F_OFD_SETLK, F_RDLCK, offset, bytes);
}

void PageFile::release_range(uint64_t offset, uint64_t bytes) const {
  if (getpid() != owner_pid_) return;  // A forked child must not discard its parent's data.
  lock_range(descriptor_, F_OFD_SETLK, F_UNLCK, offset, bytes);
  if (lock_range(descriptor_, F_OFD_GETLK, F_WRLCK, offset, bytes) == F_UNLCK)
    punch_hole(offset, bytes);
}

int PageFile::export_range(uint64_t offset, uint64_t bytes) const {
  const int exported = reopen(getpid(), descriptor_);
  lock_range(exported, F_OFD_SETLK, F_RDLCK, offset, bytes);
  lseek(exported, to_off_t(offset), SEEK_SET);
  return exported;
}

void PageFile::punch_hole(uint64_t offset, uint64_t bytes) const {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, to_off_t(offset),
            to_off_t(bytes));
}

}  // namespace snugfit::sim
