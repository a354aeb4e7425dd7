#include "env/config/settings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <format>
#include <fstream>
#include <random>
#include <ranges>
#include <sstream>

#include "env/config/enable_flag.h"
#include "env/config/option_table.h"
#include "env/config/value_parsers.h"

namespace snugfit::config {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string join_strings(const std::vector<std::string>& parts, std::string_view separator) {
  return parts | std::views::join_with(separator) | std::ranges::to<std::string>();
}

// The options that differ from their defaults, with sizes in MiB.
std::string describe_options(const Options& options) {
  const Options defaults;
  const SegmentOptions& segments = options.segments;
  std::vector<std::string> parts;
  const auto add_part = [&](const char* name, auto value) {
    parts.push_back(std::format("{}={}", name, value));
  };
  const auto to_mebibytes = [](std::size_t bytes) { return static_cast<double>(bytes) / kMiB; };
  if (!options.expandable_segments) parts.emplace_back("segments");
  if (options.limit.bytes) add_part("limit", to_mebibytes(*options.limit.bytes));
  if (options.limit.device_fraction) add_part("fraction", *options.limit.device_fraction);
  if (options.remap_mode != defaults.remap_mode)
    add_part("moves", static_cast<int>(options.remap_mode));
  if (options.idle_release != defaults.idle_release) {
    add_part("idle", options.idle_release.value_or(std::chrono::milliseconds(0)).count());
  }
  if (options.spill_bytes > 0) add_part("spill", to_mebibytes(options.spill_bytes));
  if (!options.report_dir.empty()) add_part("reports", options.report_dir);
  if (options.log != defaults.log) add_part("log", static_cast<int>(options.log));
  if (segments.max_split_bytes) add_part("split", to_mebibytes(*segments.max_split_bytes));
  if (segments.max_non_split_rounding_bytes != defaults.segments.max_non_split_rounding_bytes) {
    add_part("non_split_rounding", to_mebibytes(segments.max_non_split_rounding_bytes));
  }
  if (segments.garbage_collection_threshold) add_part("gc", *segments.garbage_collection_threshold);
  for (const auto& [from_bytes, divisions] : segments.rounding) {
    parts.push_back(std::format("{}/{}", to_mebibytes(from_bytes), divisions));
  }
  return join_strings(parts, " ");
}

std::string parse_and_describe(std::string_view snugfit_text, std::string_view pytorch_text = "") {
  try {
    return describe_options(
        parse_settings({"SNUGFIT_CONF", snugfit_text}, {"PYTORCH", pytorch_text}));
  } catch (const Error& error) {
    return error.what();
  }
}

using TestCases = std::vector<std::pair<std::string_view, std::string_view>>;

TEST(Settings, AcceptsAlternativeSyntax) {
  const TestCases test_cases = {
      {" \r\n", ""},
      {"''", ""},
      {"", ""},
      {"max_split_size_mb:512", "split=512"},
      {"max_split_size_mb=512", "split=512"},
      {"max_split_size_mb:512mb", "split=512"},
      {"max_split_size_mb:1GB", "split=1024"},
      {"\"max_split_size_mb:512\"", "split=512"},
      {"expandable_segments:false", "segments"},
      {"EXPANDABLE_SEGMENTS=0", "segments"},
      {"expandable_segments:False max_split_size_mb:512", "segments split=512"},
      {"expandable_segments:False;max_split_size_mb:512", "segments split=512"},
      {"expandable_segments: False, max_split_size_mb: 512,", "segments split=512"},
      {"limit:1.5GiB", "limit=1536"},
      {"limit:80%", "fraction=0.8"},
      {"limit:3g", "limit=3072"},
      {"limit = 2.5 GB\r", "limit=2560"},
      {"limit:4096KiB", "limit=4"},
      {"limit:1Ti", "limit=1048576"},
      {"limit:8388608B", "limit=8"},
      {"limit:75 %", "fraction=0.75"},
      {"limit:1G,limit:50%", "fraction=0.5"},
      {"limit:50%,per_process_memory_fraction:0.9", "fraction=0.5"},
      {"limit:1G per_process_memory_fraction:0.9", "limit=1024 fraction=0.9"},
      {"'Expandable-Segments=no'; \"moves:OFF\"", "segments moves=2"},
      {"“moves:fenced,log:'debug'”", "moves=1 log=4"},
      {"log:WARN", ""},
      {"idle_release:1.5 min,spill:4 GB", "idle=90000 spill=4096"},
      {"idle_release:30", "idle=30000"},
      {"idle_release:1m30s", "idle=90000"},
      {"idle_release:1H 2min 3.5s,log:off", "idle=3723500 log=0"},
      {"idle_release:1 min 30 s limit:1G", "limit=1024 idle=90000"},
      {"idle_release:2s500ms", "idle=2500"},
      {"limit:1G,limit:None", ""},
      {"limit:unlimited,max_split_size_mb:off,garbage_collection_threshold:none", ""},
      {"per_process_memory_fraction:0.0", "fraction=0"},
      {"max_split_size_mb:17592186044415", ""},
      {"IDLE_RELEASE=Never spill=0 report_dir=none", ""},
      {"report_dir:'/tmp/My Runs, 2;b',log:off", "reports=/tmp/My Runs, 2;b log=0"},
      {"max_split_size_mb:64 log : off,,", "log=0 split=64"},
      {"max_non_split_rounding_mb:0.5G", "non_split_rounding=512"},
      {"garbage_collection_threshold:.6", "gc=0.6"},
      {"roundup_power2_divisions:4", "0/4"},
      {"roundup_power2_divisions:[256:1,512:2,1024:4,>:8],log:info",
       "log=3 0/1 512/2 1024/4 2048/8"},
      {"roundup_power2_divisions:[32:2, 256 : 4]", "0/2 64/0 256/4 512/0"},
      {"roundup_power2_divisions:[64:2,16:4]", "0/2 16/4 32/2 128/0"},
  };
  for (const auto& [text, expected] : test_cases)
    EXPECT_EQ(parse_and_describe(text), expected) << text;
}

TEST(Settings, ErrorNamesOptionValueAndCause) {
  const TestCases test_cases = {
      {"limit:24", "limit: '24' needs a unit"},
      {"limit:24,limit:24G", "limit: '24' needs a unit"},
      {"limit:2,5G", "limit: '2,5G' has a comma"},
      {"limit:-1GiB", "limit: '-1GiB' is out of range: it must be from 2 MiB to 1 EiB"},
      {"limit:99999999999999999999GiB", "limit: '99999999999999999999GiB' is out of range"},
      {"expandable_segments", "expandable_segments needs a value"},
      {"expandeable_segments:True",
       "unknown option 'expandeable_segments'. Did you mean expandable_segments?"},
      {"max_split_size_mb:<size>", "max_split_size_mb: '<size>' is not a size"},
      {"limit:0", "limit: '0' is out of range"},
      {"limit:1e999G", "limit: '1e999G' is out of range"},
      {"limit:nanG", "limit: 'nanG' is not a size"},
      {"limit:120%", "limit: '120%' is out of range"},
      {"limit:6 gigs", "limit: '6 gigs' has an unknown unit"},
      {"limit:,log:off", "limit needs a value"},
      {"max_split_size_mb:19", "max_split_size_mb: '19' is out of range: it must be from 20 MiB"},
      {"max_split_size_mb:1,024", "max_split_size_mb: '1,024' has a comma"},
      {"moves:lazy", "moves: 'lazy' is not one of eager, fenced, off"},
      {"garbage_collection_threshold:80", "garbage_collection_threshold: '80' is out of range"},
      {"roundup_power2_divisions:3", "roundup_power2_divisions: '3' needs a number of divisions"},
      {"roundup_power2_divisions:[3:2]", "roundup_power2_divisions: '[3:2]' needs sizes that"},
      {"roundup_power2_divisions:[4:2", "roundup_power2_divisions: '[4:2' is missing its closing"},
      {"idle_release:0", "idle_release: '0' is ambiguous"},
      {"idle_release:2 days", "idle_release: '2 days' has an unknown unit"},
      {"idle_release:1h30", "idle_release: '1h30' needs a unit after each number"},
      {"idle_release:30s1m", "idle_release: '30s1m' needs its units in descending order"},
      {"idle_release:-1s90ms", "idle_release: '-1s90ms' is out of range"},
      {"limit:0%", "limit: '0%' is out of range"},
      {"idle_release:-1s", "idle_release: '-1s' is out of range"},
      {"spill:4", "spill: '4' needs a unit"},
      {"spill:true", "spill: 'true' is not a size"},
      {"report_dir:/dev/null/x", "report_dir: '/dev/null/x' cannot be used: /dev/null is not a"},
      {"limit:1G # cap", "unknown option '#'. Comments cannot"},
      {"limit:\u00a01G",
       "limit: '\u00a01G' is not a size, such as 512MiB or 6GiB (it has a non-br"},
      {"log:off,\u00a0limit:1G", "unknown option '\u00a0limit' (it has a non-breaking space"},
      {"limti:1G", "unknown option 'limti'. Did you mean limit?"},
      {"max_split:64", "unknown option 'max_split'. Did you mean max_split_size_mb?"},
      {"colour:red", "unknown option 'colour'. `snugfit settings` lists"},
      {"backend:native", "unknown option 'backend'. It is PyTorch's"},
  };
  for (const auto& [text, expected] : test_cases) {
    EXPECT_THAT(parse_and_describe(text), StartsWith(std::format("SNUGFIT_CONF: {}", expected)));
  }
  EXPECT_THAT(parse_and_describe(std::string(1 << 20, ',')),
              StartsWith("SNUGFIT_CONF is longer than"));
}

TEST(Settings, ReadsOnlySharedOptionsFromPyTorchWithLowerPrecedence) {
  EXPECT_EQ(parse_and_describe("", "backend:native,pinned_x:[1,2],limit:1G,max_split_size_mb:64"),
            "split=64");
  EXPECT_EQ(parse_and_describe("expandable_segments:True", "expandable_segments:False"), "");
  EXPECT_EQ(parse_and_describe("per_process_memory_fraction:1", "per_process_memory_fraction:.5"),
            "fraction=1");
  EXPECT_THAT(parse_and_describe("", "max_split_size_mb:x"),
              StartsWith("PYTORCH: max_split_size_mb: 'x'"));
}

TEST(Settings, ReadsNumbersInPyTorchsVariableAsPyTorchDoes) {
  const TestCases test_cases = {
      {"max_split_size_mb:18446744073709551615", ""},
      {"max_split_size_mb:-1", ""},
      {"max_split_size_mb:+512.9", "split=512"},
      {"max_split_size_mb:512GB", "split=512"},
      {"max_split_size_mb:5 12", "split=512"},
      {"large_segment_size_mb:12,max_split_size_mb:12", "split=20"},
      {"max_non_split_rounding_mb:17592186044415", "non_split_rounding=1099511627776"},
      {"per_process_memory_fraction:0", "fraction=0"},
      {"per_process_memory_fraction:0.5%", "fraction=0.5"},
      {"garbage_collection_threshold:0.6f", "gc=0.6"},
      {"roundup_power2_divisions:4.0", "0/4"},
      {"roundup_power2_divisions:[256x:2.0,>:4]", "0/2 512/4"},
      {"roundup_power2_divisions:[9223372036854775808:2]", "0/2"},
  };
  for (const auto& [text, expected] : test_cases)
    EXPECT_EQ(parse_and_describe("", text), expected) << text;
}

TEST(Settings, ExpandableSegmentsIsExplicitOnlyWhenSet) {
  const auto is_explicit = [](std::string_view snugfit_text, std::string_view pytorch_text) {
    return parse_settings({"SNUGFIT_CONF", snugfit_text}, {"PYTORCH", pytorch_text})
        .segments.is_expandable_explicit;
  };
  EXPECT_FALSE(is_explicit("limit:1G", "max_split_size_mb:64"));
  EXPECT_TRUE(is_explicit("expandable_segments:on", ""));
  EXPECT_TRUE(is_explicit("", "expandable_segments:True"));
  EXPECT_FALSE(is_explicit("expandable_segments:off", "expandable_segments:True"));
}

TEST(Settings, NoneOverridesPyTorchsVariable) {
  EXPECT_EQ(
      parse_and_describe("per_process_memory_fraction:none", "per_process_memory_fraction:.5"), "");
}

TEST(Settings, ReparsableSettingsOmitOnlyReportDir) {
  setenv("SNUGFIT_CONF", "Limit=1 GiB;report-dir:/tmp roundup_power2_divisions:[64:2,>:4]", 1);
  EXPECT_EQ(parse_and_describe(read_reparsable_settings()), "limit=1024 0/2 128/4");
  unsetenv("SNUGFIT_CONF");
}

TEST(Settings, UsesTheFirstOfPyTorchsVariablesThatIsSet) {
  setenv("SNUGFIT_CONF", "limit:1G", 1);
  setenv("PYTORCH_ALLOC_CONF", "max_split_size_mb:64", 1);
  setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:False", 1);
  EXPECT_EQ(describe_options(load_from_environment()), "segments limit=1024");
  unsetenv("PYTORCH_CUDA_ALLOC_CONF");
  EXPECT_EQ(describe_options(load_from_environment()), "limit=1024 split=64");
  unsetenv("PYTORCH_ALLOC_CONF");
  unsetenv("SNUGFIT_CONF");
  EXPECT_EQ(describe_options(load_from_environment()), "");
}

TEST(EnableFlag, IgnoresCaseWhitespaceAndQuotes) {
  using enum EnableFlag::State;
  const std::vector<std::pair<const char*, EnableFlag::State>> test_cases = {
      {"", kUnset},     {" ''", kUnset},    {"1", kOn},       {"True", kOn},       {"\"on\"", kOn},
      {"yes\r", kOn},   {"0", kOff},        {"FALSE", kOff},  {"' off '", kOff},   {"no", kOff},
      {"10", kInvalid}, {"none", kInvalid}, {"of", kInvalid}, {"on off", kInvalid}};
  for (const auto& [text, expected] : test_cases) {
    setenv("SNUGFIT", text, 1);
    EXPECT_EQ(read_enable_flag().state, expected) << text;
  }
  unsetenv("SNUGFIT");
  EXPECT_EQ(read_enable_flag().state, kUnset);
}

class SettingsTextGenerator {
 public:
  std::size_t generate_index(std::size_t count) { return random_() % count; }

  std::string pick_one(std::initializer_list<std::string_view> choices) {
    return std::string(choices.begin()[generate_index(choices.size())]);
  }

  std::string generate_entry(std::string_view key, std::string_view value) {
    std::string text = std::string(key) + pick_one({":", "=", ": ", " = "});
    const std::string quote = pick_one({"", "", "'"});
    text += quote + std::string(value) + quote;
    for (char& character : text)
      character = generate_index(4) == 0 ? static_cast<char>(std::toupper(character)) : character;
    return text + pick_one({",", ";", " ", ", ", "\r\n", " ,,"});
  }

  std::string generate_size(std::size_t mebibytes) {
    if (generate_index(2) == 0)
      return std::to_string(mebibytes) + pick_one({"m", "mb", "mib", " mib"});
    return std::format("{}{}", static_cast<double>(mebibytes) / 1024,
                       pick_one({"g", " gb", "gib"}));
  }

 private:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the test must be reproducible.
  std::mt19937 random_{7};
};

TEST(SettingsProperty, SyntaxAndOrderDoNotChangeOptions) {
  SettingsTextGenerator generator;
  for (int iteration = 0; iteration < 5000; ++iteration) {
    const std::size_t limit = 2 + generator.generate_index(100000);
    const std::size_t split = 20 + generator.generate_index(4000);
    std::vector<std::string> entries = {
        generator.generate_entry("limit", generator.generate_size(limit)),
        generator.generate_entry("max_split_size_mb", iteration % 2 ? generator.generate_size(split)
                                                                    : std::to_string(split)),
        generator.generate_entry("expandable_segments",
                                 generator.pick_one({"false", "0", "off", "no"})),
        generator.generate_entry("roundup_power2_divisions",
                                 generator.pick_one({"[64:2,>:4]", "[ 64=2 >=4 ]"})),
    };
    std::ranges::shuffle(entries, std::minstd_rand(iteration));
    const auto text =
        std::format("{0}{1}{0}", generator.pick_one({"", "\""}), join_strings(entries, ""));
    ASSERT_EQ(parse_and_describe(text),
              std::format("segments limit={} split={} 0/2 128/4", limit, split))
        << text;
  }
}

TEST(SettingsProperty, RandomInputGivesErrorOrValidOptions) {
  SettingsTextGenerator generator;
  int parsed_limit_count = 0;
  for (int iteration = 0; iteration < 20000; ++iteration) {
    std::string text = generator.pick_one({"", "limit:", "roundup_power2_divisions:["});
    for (std::size_t token_count = generator.generate_index(6); token_count > 0; --token_count) {
      text += generator.pick_one({"limit", ":", ",", " ", "'", "“", "[", "]", ">", "-", ".", "0",
                                  "4", "64", "e9", "inf", "G", "%", "\xff"});
    }
    try {
      const Limit limit = parse_settings({"SNUGFIT_CONF", text}).limit;
      parsed_limit_count += limit.bytes || limit.device_fraction ? 1 : 0;
      ASSERT_THAT(limit.bytes.value_or(2 * kMiB),
                  testing::AllOf(testing::Ge(2 * kMiB), testing::Le(kMaxSizeBytes)));
      ASSERT_THAT(limit.device_fraction.value_or(1),
                  testing::AllOf(testing::Gt(0), testing::Le(1)));
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), StartsWith("SNUGFIT_CONF: "));
    }
  }
  EXPECT_GT(parsed_limit_count, 10);
}

TEST(OptionTable, DefaultValuesMatchOptions) {
  for (const OptionDefinition& option : get_option_table()) {
    EXPECT_EQ(parse_and_describe(std::format("{}:{}", option.name, option.default_value)), "")
        << option.name;
  }
}

TEST(OptionTable, MatchesHelpAndDocs) {
  for (const OptionDefinition& option : get_option_table()) {
    EXPECT_THAT(format_help(), HasSubstr(std::format("\n{}", option.name)));
  }
  std::stringstream page;
  page << std::ifstream(SNUGFIT_SOURCE_DIR "/docs/settings.md").rdbuf();
  EXPECT_TRUE(page.str().find("\n\n" + format_markdown_table() + "\n") != std::string::npos)
      << "Put this table in docs/settings.md:\n\n"
      << format_markdown_table();
}

}  // namespace
}  // namespace snugfit::config
