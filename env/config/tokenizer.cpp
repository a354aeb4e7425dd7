#include "env/config/tokenizer.h"

#include <algorithm>
#include <array>
#include <optional>

#include "env/config/text.h"

namespace snugfit::config {
namespace {

constexpr std::string_view kSeparators = ",; \t\r\n";
constexpr std::string_view kKeyTerminators = ":=,; \t\r\n";

struct QuotePair {
  std::string_view open;
  std::string_view close;
};

// Docker's env files and Windows' `set` keep quotes in the value. Text copied from a web page may
// have typographic quotes.
constexpr std::array<QuotePair, 4> kQuotePairs{{{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}};

std::string_view consume(std::string_view& remaining, std::size_t length) {
  const std::string_view prefix = remaining.substr(0, length);
  remaining.remove_prefix(prefix.size());
  return prefix;
}

std::optional<std::string_view> consume_quoted(std::string_view& remaining) {
  for (const auto& [open, close] : kQuotePairs) {
    const std::size_t end =
        remaining.starts_with(open) ? remaining.find(close, open.size()) : remaining.npos;
    if (end == remaining.npos) continue;
    return consume(remaining, end + close.size()).substr(open.size(), end - open.size());
  }
  return std::nullopt;
}

bool consume_assignment(std::string_view& remaining) {
  const std::string_view next = skip_prefix(remaining, kWhitespace);
  if (!next.starts_with(':') && !next.starts_with('=')) return false;
  remaining = skip_prefix(next.substr(1), kWhitespace);
  return true;
}

// Whether `remaining`, which follows a digit, still belongs to that number: "1,5GiB" or "6 GiB".
bool continues_number(std::string_view remaining) {
  const bool has_comma_in_number =
      remaining.size() > 1 && remaining[0] == ',' && is_digit(remaining[1]);
  remaining = has_comma_in_number ? remaining.substr(1) : skip_prefix(remaining, kWhitespace);
  const std::string_view token = consume(remaining, remaining.find_first_of(kKeyTerminators));
  const bool is_key = consume_assignment(remaining) || token.find('_') != token.npos;
  return !token.empty() && !is_key;
}

// Whether `remaining`, which follows a number and its unit, starts with another number: "1m 30s".
bool continues_duration(std::string_view remaining) {
  remaining = skip_prefix(remaining, kWhitespace);
  return !remaining.empty() && is_digit(remaining.front()) && continues_number(remaining);
}

std::string_view consume_value(std::string_view& remaining) {
  if (const auto quoted = consume_quoted(remaining)) return trim(*quoted);
  if (remaining.starts_with('['))
    return consume(remaining, std::min(remaining.find(']'), remaining.size()) + 1);
  std::size_t end = remaining.find_first_of(kSeparators);
  while (end != remaining.npos && end > 0 &&
         (is_digit(remaining[end - 1])
              ? continues_number(remaining.substr(end))
              : is_digit(remaining[0]) && continues_duration(remaining.substr(end)))) {
    end = remaining.find_first_of(kSeparators, remaining.find_first_not_of(kSeparators, end));
  }
  return consume(remaining, end);
}

}  // namespace

std::vector<Entry> split_entries(std::string_view text) {
  std::vector<Entry> entries;
  while (!(text = skip_prefix(text, kSeparators)).empty()) {
    if (const auto quoted = consume_quoted(text)) {
      std::ranges::copy(split_entries(*quoted), std::back_inserter(entries));
      continue;
    }
    Entry& entry = entries.emplace_back();
    entry.key = consume(text, text.find_first_of(kKeyTerminators));
    if (consume_assignment(text)) entry.value = consume_value(text);
  }
  return entries;
}

}  // namespace snugfit::config
