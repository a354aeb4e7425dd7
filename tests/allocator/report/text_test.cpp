#include "allocator/report/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <sstream>

#include "allocator/report/block_groups.h"
#include "allocator/report/format.h"
#include "allocator/report/json.h"
#include "tests/allocator/report/report_inputs.h"

namespace snugfit::report {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

TEST(Text, ListsEveryCategory) {
  ReportInput input = make_failed_input({.live = 4000,
                                         .deferred = 10,
                                         .pools = 20,
                                         .partly_used = 30,
                                         .idle = 40,
                                         .outside = 600,
                                         .others = 3000,
                                         .driver = 300},
                                        500);
  input.libraries = {{"libnccl.so.2", 64 * kMiB}};
  const std::vector<LiveBlock> blocks = {
      {1000 * kMiB, "a.py:1"}, {1000 * kMiB, "b.py:2"}, {1500 * kMiB, "b.py:2"}, {500 * kMiB, ""}};
  input.by_size = group_by_size(blocks);
  input.by_source = group_by_source(blocks);
  EXPECT_EQ(to_text(input),
            "CUDA out of memory. Tried to allocate 500.00 MiB. GPU 0 has a total capacity of "
            R"(7.71 GiB of which 192.00 MiB is free.
Verdict: other_processes, 258.00 MiB short. Other processes use 2.93 GiB.
    4000.0 MiB  allocated: 4000.0 requested, 0.0 rounding
     100.0 MiB  reserved but not allocated: 10.0 waiting on streams, 40.0 idle,
                  20.0 in graph or private pools, 30.0 in partly used pages
     600.0 MiB  this process outside the allocator (the context and other libraries)
                  libnccl.so.2 64.00 MiB
    3000.0 MiB  other processes
                  PID 200 (ollama) 2.93 GiB
     300.0 MiB  reserved by the driver
       0.0 MiB  unknown
     192.0 MiB  free
    8192.0 MiB  total
Largest live: 2 x 1000.00 MiB, 1 x 1.46 GiB, 1 x 500.00 MiB
      2.44 GiB  in 2 blocks from b.py:2
   1000.00 MiB  in 1 block from a.py:1
* Stop the other processes, or choose another GPU with CUDA_VISIBLE_DEVICES.)");
}

TEST(Text, FitsIn24LinesAndRowsSumToTotal) {
  test::Random random(3);
  for (int iteration = 0; iteration < 2000; ++iteration) {
    const std::string text = to_text(make_inconsistent_input(random));
    std::istringstream lines(text);
    std::string line;
    std::getline(lines, line);  // PyTorch's message.
    int count = 1;
    long tenths = 0;
    for (; std::getline(lines, line); ++count) {
      ASSERT_LE(line.size(), 110) << text;
      const bool is_row = line.find(" MiB  ") == 10 && line.find("  in ") != 14;
      if (is_row) tenths += std::lround(10 * std::stod(line)) * (line.ends_with("total") ? -1 : 1);
    }
    ASSERT_LE(count, 24) << text;
    ASSERT_EQ(tenths, 0) << text;
  }
}

TEST(Text, StartsWithPyTorchMessageAboveOneExabyte) {
  ReportInput input = make_failed_input({}, 1);
  get_failure(input).request_bytes = SIZE_MAX;
  EXPECT_THAT(to_text(input), StartsWith("CUDA out of memory. Tried to allocate more than 1EB "
                                         "memory.\nVerdict: request_too_large"));
}

TEST(Text, SanitizesUntrustedNames) {
  EXPECT_EQ(sanitize_utf8("übung/模型 🙂.py", 40), "übung/模型 🙂.py");
  EXPECT_EQ(sanitize_utf8("a\n\x1b[2J\x7f\xc2\x9b", 40), "a??[2J???");
  EXPECT_EQ(sanitize_utf8("\xff\xc0\xaf\xed\xa0\x80\xe6\xa8", 40), "????????");
  EXPECT_EQ(sanitize_utf8("/very/long/模型.py", 10), "...型.py");

  ReportInput input = make_failed_input({.others = 8000}, 500);
  get_nvml_usage(input).processes.back().name = "{} \"x\"\\\n\xff";
  EXPECT_THAT(to_text(input), HasSubstr("PID 200 ({} \"x\"\\?"));
  EXPECT_THAT(to_json(input), HasSubstr(R"("name": "{} \"x\"\\\n�")"));
}

TEST(BlockGroups, KeepsTheTenLargest) {
  std::vector<LiveBlock> blocks(100, {3, ""});
  for (std::size_t size = 100; size < 120; ++size) blocks.push_back({size, ""});
  const std::vector<BlockGroup> groups = group_by_size(blocks);
  ASSERT_EQ(groups.size(), 10);
  EXPECT_EQ(std::tie(groups[0].block_bytes, groups[0].count, groups[0].bytes),
            std::tuple(3, 100, 300));
  EXPECT_EQ(groups.back().block_bytes, 111);
  EXPECT_TRUE(group_by_source(blocks).empty());
}

}  // namespace
}  // namespace snugfit::report
