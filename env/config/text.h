// ASCII helpers that ignore the locale, which the user's program may have changed.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace snugfit::config {

inline constexpr std::string_view kWhitespace = " \t\r\n";

inline bool is_digit(char character) { return character >= '0' && character <= '9'; }

inline std::string to_lower_case(std::string_view text) {
  std::string result(text);
  for (char& character : result) {
    if (character >= 'A' && character <= 'Z') character = static_cast<char>(character - 'A' + 'a');
  }
  return result;
}

inline std::string_view skip_prefix(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

inline std::string_view trim(std::string_view text) {
  text = skip_prefix(text, kWhitespace);
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

}  // namespace snugfit::config
