// The library's log, on standard error.
#pragma once

#include <string_view>

#include "allocator/common/export.h"
#include "allocator/common/options.h"

namespace snugfit {

SNUGFIT_EXPORT void set_log_level(LogLevel level);
SNUGFIT_EXPORT bool is_log_enabled(LogLevel level);
SNUGFIT_EXPORT void log(LogLevel level, std::string_view message) noexcept;

}  // namespace snugfit
