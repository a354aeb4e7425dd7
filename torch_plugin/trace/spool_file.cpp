#include "torch_plugin/trace/spool_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <format>
#include <memory>
#include <ranges>
#include <stdexcept>
#include <system_error>

#include "env/api/rank.h"
#include "torch_plugin/trace/trace_format.h"

namespace snugfit::trace {
namespace {

// The mapped window advances by half its size, so a row never crosses its end.
constexpr size_t kStrideBytes = size_t{256} << 10;
constexpr size_t kWindowBytes = 2 * kStrideBytes;

int get_process_rank() {
  int rank = -1;
  if (const auto text = get_rank())
    std::from_chars(text->data(), text->data() + text->size(), rank);
  return rank;
}

}  // namespace

SpoolFile::SpoolFile(const std::string& directory)
    : path_(std::format("{}/{}_{}_{}.csv", directory, get_process_rank(),
                        std::chrono::system_clock::now().time_since_epoch().count(), getpid())) {
  std::filesystem::create_directory(directory);
  try {
    extend_file();
  } catch (const std::system_error&) {
    unlink(path_.c_str());
    throw;
  }
  append_line(std::format("{}{}", kVersionPrefix, kVersion));
  append_line(kColumnNames | std::views::join_with(',') | std::ranges::to<std::string>());
}

SpoolFile::~SpoolFile() { munmap(window_, kWindowBytes); }

// Reopens the file on each call, because programs may close file descriptors that they do not own.
void SpoolFile::extend_file() {
  const auto check_system_call = [&](bool succeeded) {
    if (!succeeded) throw std::system_error(errno, std::generic_category(), path_);
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      std::fopen(path_.c_str(), window_ ? "r+e" : "w+xe"), std::fclose);
  check_system_call(file && std::fseek(file.get(), 0, SEEK_END) == 0);
  // Write the padding instead of calling ftruncate, so that a full disk fails here and does not
  // raise SIGBUS later.
  const std::string padding(window_ ? kStrideBytes : kWindowBytes, '\n');
  check_system_call(std::fputs(padding.c_str(), file.get()) >= 0 && std::fflush(file.get()) == 0);
  file_bytes_ += padding.size();
  void* window = mmap(nullptr, kWindowBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file.get()),
                      static_cast<off_t>(file_bytes_ - kWindowBytes));
  check_system_call(window != MAP_FAILED);
  if (window_) {
    munmap(window_, kWindowBytes);
    window_offset_ -= kStrideBytes;
  }
  window_ = static_cast<char*>(window);
}

void SpoolFile::append_line(std::string_view line) {
  if (++line_count_ > kMaxLines - kWindowBytes) {
    throw std::runtime_error(std::format("the trace reached the limit of {} lines", kMaxLines));
  }
  if (window_offset_ >= kStrideBytes) extend_file();
  // The line is a comment until its first character is written, so a kill leaves no partial row.
  char* const start = window_ + window_offset_;
  *start = '#';
  std::atomic_signal_fence(std::memory_order_seq_cst);
  line.copy(start + 1, line.size(), 1);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  *start = line.front();
  window_offset_ += line.size() + 1;
}

}  // namespace snugfit::trace
