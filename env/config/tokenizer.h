// Splits `key:value,key:value` into entries. Also accepts `=`, quotes, semicolons and whitespace.
#pragma once

#include <string_view>
#include <vector>

namespace snugfit::config {

struct Entry {
  std::string_view key;
  std::string_view value;  // Empty if the key has no value.
};

// Never fails: malformed text becomes part of a key or a value, whose parser then reports it.
std::vector<Entry> split_entries(std::string_view text);

}  // namespace snugfit::config
