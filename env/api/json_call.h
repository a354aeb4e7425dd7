// The calling convention of the C functions that return data to the Python package. The result is
// JSON, valid until the same thread's next call of that function. An exception becomes
// {"error": message}. call_json_function in snugfit/_native.py is the caller's side.
#pragma once

#include <exception>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace snugfit {

using Json = nlohmann::ordered_json;

// Replaces invalid UTF-8, which process names and environment variables may contain.
inline std::string serialize_json(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Without the "snugfit: " prefix, which the Python package adds when it prints a message.
inline std::string_view get_error_message(const std::exception& error) {
  constexpr std::string_view kPrefix = "snugfit: ";
  const std::string_view text = error.what();
  return text.substr(text.starts_with(kPrefix) ? kPrefix.size() : 0);
}

// `function` returns serialized JSON.
template <typename Function>
const char* call_returning_json_text(const Function& function) {
  thread_local std::string result;
  try {
    result = function();
  } catch (const std::exception& error) {
    result = serialize_json({{"error", get_error_message(error)}});
  }
  return result.c_str();
}

// `function` returns a value that converts to Json.
template <typename Function>
const char* call_returning_json(const Function& function) {
  return call_returning_json_text([&] { return serialize_json(function()); });
}

}  // namespace snugfit
