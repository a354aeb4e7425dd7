#pragma once

#include <gtest/gtest.h>

#include "tests/support/heap_fixture.h"

namespace snugfit::test {

// Runs each test once with pages and once with segments.
class BackingTest : public testing::TestWithParam<bool> {
 protected:
  Options get_options() const { return make_backing_options(GetParam()); }
};

inline std::string get_backing_name(const testing::TestParamInfo<bool>& uses_pages) {
  return uses_pages.param ? "Pages" : "Segments";
}

#define SUITE_ON_BOTH_BACKINGS(name)                                 \
  using name = BackingTest; /* NOLINT(bugprone-macro-parentheses) */ \
  INSTANTIATE_TEST_SUITE_P(, name, testing::Bool(), get_backing_name)

}  // namespace snugfit::test
