#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace snugfit::trace {

// An append-only trace file that is always valid, with no system call per row. Rows are written to
// a shared mapping, which the kernel flushes even if the process is killed. The unused space is
// padded with empty lines, which readers skip. Failures throw std::runtime_error.
class SpoolFile {
 public:
  // Creates DIRECTORY/RANK_TIME_PID.csv and writes the header. RANK is -1 without a launcher.
  explicit SpoolFile(const std::string& directory);
  ~SpoolFile();
  SpoolFile(const SpoolFile&) = delete;
  SpoolFile& operator=(const SpoolFile&) = delete;

  void append_line(std::string_view line);

 private:
  void extend_file();

  std::string path_;
  char* window_ = nullptr;
  size_t window_offset_ = 0;
  size_t file_bytes_ = 0;
  uint64_t line_count_ = 0;
};

}  // namespace snugfit::trace
