// Replaces a file so that a reader never sees partial contents.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <system_error>

namespace snugfit {

inline std::filesystem::path get_temporary_path(std::filesystem::path path) {
  return path.replace_extension(".tmp");
}

// Throws std::system_error, and may then leave a file at get_temporary_path(path).
inline void write_file_atomically(const std::filesystem::path& path, std::string_view contents) {
  const std::filesystem::path temporary_path = get_temporary_path(path);
  std::ofstream stream(temporary_path);
  stream << contents;
  stream.close();
  if (!stream) throw std::system_error(errno, std::generic_category());
  std::filesystem::rename(temporary_path, path);
}

}  // namespace snugfit
