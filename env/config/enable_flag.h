// The SNUGFIT variable. Needs only libc, so that the preload shim can use it. The Python entry
// point must decide without loading a library, so snugfit/_install.py has the same rules.
#pragma once

#include <strings.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace snugfit::config {

struct EnableFlag {
  enum class State : std::uint8_t { kUnset, kOn, kOff, kInvalid };

  State state;
  const char* text;  // The variable's value, for error messages. Never null.
};

// Ignores case, and surrounding whitespace and quotes. An empty value is kUnset.
inline EnableFlag read_enable_flag() {
  constexpr const char* kPadding = " \t\r\n\"'";
  const char* text = std::getenv("SNUGFIT");
  if (text == nullptr) text = "";
  const char* token = text + std::strspn(text, kPadding);
  const auto matches = [token](const char* keyword) {
    const std::size_t length = std::strlen(keyword);
    return strncasecmp(token, keyword, length) == 0 &&
           token[length + std::strspn(token + length, kPadding)] == '\0';
  };
  using enum EnableFlag::State;
  if (*token == '\0') return {kUnset, text};
  for (const char* keyword : {"1", "true", "on", "yes"}) {
    if (matches(keyword)) return {kOn, text};
  }
  for (const char* keyword : {"0", "false", "off", "no"}) {
    if (matches(keyword)) return {kOff, text};
  }
  return {kInvalid, text};
}

}  // namespace snugfit::config
