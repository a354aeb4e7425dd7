#pragma once

#include <stdexcept>

namespace snugfit::config {

// An invalid setting. The message is shown to the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace snugfit::config
