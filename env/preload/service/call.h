// One intercepted call, which can be forwarded to its real function.
#pragma once

#include <concepts>
#include <optional>
#include <type_traits>

#include "env/preload/service/shim_access.h"

namespace snugfit::preload {

class Call {
 public:
  Call(const Hook& hook, const Arguments& arguments, const void* caller)
      : hook_(hook),
        arguments_(arguments),
        caller_(caller),
        target_(get_shim().find_target(hook.symbol, caller)) {
    // Another interposer may have obtained its "real" function from the shim's dlsym.
    if (is_nested() && hook.is_driver_api()) {
      target_.function = get_shim().find_in_driver(hook.symbol);
    }
  }

  // Whether this thread is inside a forwarded call, as when the runtime calls the driver.
  static bool is_nested() { return depth > 0; }

  const Hook& get_hook() const { return hook_; }
  const Target& get_target() const { return target_; }

  template <typename Type>
  Type get_argument(std::size_t index) const {
    if constexpr (std::is_pointer_v<Type>) {
      return reinterpret_cast<Type>(arguments_[index]);
    } else {
      return static_cast<Type>(arguments_[index]);
    }
  }

  int forward() { return *(status_ = invoke(target_.function, arguments_, hook_.invoke)); }
  int forward_with_argument(std::size_t index, Word value) {
    Arguments modified_arguments = arguments_;
    modified_arguments[index] = value;
    return *(status_ = invoke(target_.function, modified_arguments, hook_.invoke));
  }
  // Returns the status of the last forwarded attempt. Forwards the call if there was none.
  int get_or_forward_status() { return status_ ? *status_ : forward(); }

  // Calls another function of the caller's runtime. Omitted arguments are null.
  int call_runtime(const char* symbol, auto... arguments) const {
    return invoke(get_shim().find_target(symbol, caller_).function, {to_word(arguments)...});
  }
  // Calls a function of the driver, bypassing every interposer.
  static int call_driver(const char* symbol, auto... arguments) {
    return invoke(get_shim().find_in_driver(symbol), {to_word(arguments)...});
  }

  static int invoke(void* function, const Arguments& arguments,
                    Invoker invoker = invoke_function<>) {
    if (function == nullptr) return kSymbolNotFound;
    const ScopedNesting nesting;
    return invoker(function, arguments);
  }

 private:
  static Word to_word(const auto* pointer) { return reinterpret_cast<Word>(pointer); }
  static Word to_word(std::integral auto value) { return static_cast<Word>(value); }

  struct ScopedNesting {
    ScopedNesting() { ++depth; }
    ~ScopedNesting() { --depth; }
  };
  static inline thread_local int depth = 0;

  const Hook& hook_;
  Arguments arguments_;
  const void* caller_;
  Target target_;
  std::optional<int> status_;
};

}  // namespace snugfit::preload
