// PyTorch's number syntax, which differs from that of SNUGFIT_CONF.
#pragma once

#include <string>
#include <string_view>

namespace snugfit::config {

// Rewrites `value` of `key`, from the settings string `settings`, as the number that PyTorch reads:
// it drops whitespace and ignores whatever follows a number, so "512GB" is 512. A value that does
// not start with a number is returned unchanged.
std::string normalize_pytorch_value(std::string_view key, std::string_view value,
                                    std::string_view settings);

}  // namespace snugfit::config
