#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>
#include <zlib.h>

#include <filesystem>
#include <format>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "torch_plugin/trace/trace_reader.h"

namespace snugfit::trace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kHeader = "op,id,bytes,stream,device,pool\n";

// Returns one "op slot bytes stream pool" string per event.
std::vector<std::string> format_events(const Trace& trace) {
  std::vector<std::string> lines;
  lines.reserve(trace.events.size());
  for (const Event& event : trace.events) {
    lines.push_back(std::format("{} {} {} {} {}", kOpNames[static_cast<size_t>(event.op)],
                                uint32_t{event.slot}, event.bytes, event.stream, event.pool));
  }
  return lines;
}

class TraceTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  void write_file(const std::string& text) const { std::ofstream(path_, std::ios::binary) << text; }

  void write_gzip_file(const std::string& text) const {
    gzFile file = gzopen(path_.c_str(), "wb1");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
  }

  static std::string make_alloc_free_pairs(int count, const std::string& line_end) {
    std::string text = "op,id,bytes,stream" + line_end;
    for (int id = 0; id < count; ++id) {
      text += std::format("alloc,{0},{0},0{1}free,{0},,{1}", id, line_end);
    }
    return text;
  }

  // Returns the error message without its leading path, or "accepted".
  std::string get_read_error() const {
    try {
      read_trace(path_);
    } catch (const TraceError& error) {
      EXPECT_THAT(error.what(), StartsWith(path_));
      return std::string(error.what()).substr(path_.size());
    }
    return "accepted";
  }

  const std::string path_ = std::format("{}snugfit-trace-{}", testing::TempDir(), getpid());
};

TEST_F(TraceTest, ReadsVersion1Sample) {
  const Trace trace = read_trace(SNUGFIT_TRACE_SAMPLES "/version1.csv");
  EXPECT_THAT(
      format_events(trace),
      ElementsAre("alloc 0 4194304 0 0", "alloc 1 1000 1 0", "record_stream 1 0 0 0",
                  "free 1 0 0 0", "alloc 1 8388608 2 0", "step 0 0 0 0", "pool_create 0 0 0 1",
                  "pool_begin 0 0 0 1", "alloc 2 2097152 0 1", "pool_end 0 0 0 1",
                  "pool_release 0 0 0 1", "pool_begin 0 0 0 2", "capture_begin 0 0 1 2",
                  "alloc 3 512 1 2", "alloc 4 512 3 2", "free 3 0 0 0", "pool_end 0 0 0 2",
                  "free 2 0 0 0", "free 4 0 0 0", "pool_release 0 0 0 1", "pool_release 0 0 0 2",
                  "empty_cache 0 0 0 0", "step 0 0 0 0"));
  EXPECT_THAT(trace.peak_live_bytes, ElementsAre(4194304 + 2097152 + 1024, 8388608));
  EXPECT_EQ(trace.allocation_count, 6);
  EXPECT_EQ(trace.streams[2].device, 1);
  EXPECT_TRUE(trace.streams[2].is_default);
  EXPECT_FALSE(trace.streams[1].is_default);
}

TEST_F(TraceTest, ReadsCsvDialects) {
  for (const char* text : {
           "op,id,bytes,stream\nalloc,7,4096,0\nfree,7,,\nstep,,,\n",
           "op,id,bytes,stream\r\nalloc,7,4096,0\r\nfree,7,,\r\nstep,,,\r\n",
           "op,id,bytes,stream\ralloc,7,4096,0\rfree,7\rstep",
           "\xEF\xBB\xBF# snugfit trace 1,,,\nop,id,bytes,stream\nalloc,7,4096,0\nfree,7\nstep\n",
           "\n\nop,id,bytes,stream\n,,,\nalloc,7,4096,0\n \n# note\nfree,7,,,,,\nstep\n\n",
           "sep=;\nop;id;bytes;stream\nalloc;7;4096;0\nfree;7;;\nstep;;;\n",
           "op\tid\tbytes\tstream\nalloc\t7\t4096\t0\nfree\t7\t\t\nstep\n",
           "\"op\",\"id\",\"bytes\",\"stream\"\n\"alloc\",\"7\",\"4096\",\"0\"\nfree,7,\"\"\nstep",
           " Op , ID , Bytes , Stream \n Alloc , 7 , 4096 , 0 \nFREE, 7\nstep \n",
           ",op,id,bytes,stream\n0,alloc,7.0,4096.0,0.0\n1,free,7.0,,\n2,step,,,\n",
           "note,stream,bytes,id,op\n\"a, b\",0,4096,7,alloc\n,,,7,free\n,,,,step\n",
       }) {
    SCOPED_TRACE(text);
    for (const bool gzipped : {false, true}) {
      gzipped ? write_gzip_file(text) : write_file(text);
      EXPECT_THAT(format_events(read_trace(path_)),
                  ElementsAre("alloc 0 4096 0 0", "free 0 0 0 0", "step 0 0 0 0"));
    }
  }
}

TEST_F(TraceTest, RejectsInvalidRowWithLineNumber) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"malloc,1,8,0", ":2: unknown op 'malloc'"},
      {"\x1b[2J,1,8,0", ":2: unknown op '?[2J'"},
      {"alloc,1,8", ":2: alloc needs a value in the column 'stream'"},
      {"alloc,1,-8,0", ":2: bytes is '-8'"},
      {"alloc,1,4.000,0", ":2: bytes is '4.000'"},
      {"alloc,1,\"4,096\",0", ":2: bytes is '4,096'"},
      {"alloc,1,1.2E+09,0", ":2: bytes is '1.2E+09'"},
      {"alloc,1,18446744073709551616,0", ":2: bytes is '18446744073709551616'"},
      {"alloc,1,281474976710656,0", ":2: over the limit of 281474976710655 bytes"},
      {"alloc,1,8,0,16", ":2: device 16 is over the limit"},
      {"alloc,1,8,0,0,,9", ":2: the row has 7 fields"},
      {"alloc,1,\"8,0", ":2: unterminated quote"},
      {"alloc,1,8,0\r\n\r\nalloc,1,8,0", ":4: block 1 is already live"},
      {"alloc,1,8,0\nfree,1\nfree,1", ":4: block 1 is not live"},
      {"record_stream,5,,1", ":2: block 5 is not live"},
      {"alloc,1,8,0,0,3", ":2: pool 3 is not open"},
      {"pool_begin,,,,0,0", ":2: pools are numbered from 1"},
      {"pool_end,,,,0,3", ":2: pool 3 is not open"},
      {"capture_begin,,,1,0,3", ":2: pool 3 is not open"},
      {"pool_release,,,,0,3", ":2: pool 3 is released more often"},
      {"pool_begin,,,,0,3\npool_begin,,,,0,3", ":3: pool 3 is already open"},
      {"pool_begin,,,,0,3\ncapture_begin,,,0,0,3", ":3: pool 3 cannot capture on the default"},
      {std::string(kMaxLineBytes + 1, 'x'), ":2: the line is over the limit"},
      {"step", ": the trace has no alloc rows"},
  };
  for (const auto& [rows, message] : cases) {
    write_file(kHeader + rows);
    EXPECT_THAT(get_read_error(), StartsWith(message));
  }
}

TEST_F(TraceTest, RejectsInvalidHeaderOrVersion) {
  EXPECT_EQ(get_read_error(), ": No such file or directory");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no alloc rows"},
      {"# snugfit trace 2\nwhatever comes", "has version 2, and this snugfit reads version 1; upg"},
      {"\"# snugfit trace 2\";;;\n", "has version 2"},
      {"alloc,1,8,0\n", ":1: expected the header"},
      {"op,id,bytes,steam\n", "has no column 'stream'"},
      {"op,id,bytes,stream,bytes\n", "two columns named 'bytes'"},
      {std::string("\xFF\xFEo\0p\0", 6), "not UTF-8 text"},
  };
  for (const auto& [text, message] : cases) {
    write_file(text);
    EXPECT_THAT(get_read_error(), HasSubstr(message));
  }
}

TEST_F(TraceTest, RejectsCorruptOrTruncatedGzip) {
  write_gzip_file(make_alloc_free_pairs(50'000, "\n"));
  const auto size = static_cast<std::streamoff>(std::filesystem::file_size(path_));
  std::fstream(path_).seekp(size - 8).write("????", 4);
  EXPECT_THAT(get_read_error(), HasSubstr("the gzip data is corrupt"));
  for (const std::streamoff truncated_size : {size - 6, size / 2, std::streamoff{5}}) {
    std::filesystem::resize_file(path_, truncated_size);
    EXPECT_THAT(get_read_error(), HasSubstr("the gzip data is truncated"));
  }
}

TEST_F(TraceTest, RejectsTraceOverLimits) {
  std::string streams = kHeader;
  for (uint64_t i = 0; i <= kMaxStreams; ++i) streams += std::format("alloc,{0},1,{0}\n", i);
  write_file(streams);
  EXPECT_EQ(get_read_error(), ":65537: over the limit of 65535 streams");
  std::filesystem::resize_file(path_, kMaxTextBytes + 1);
  EXPECT_EQ(get_read_error(), ": the trace is over the limit of 4 GiB");
}

TEST_F(TraceTest, ReusesSlotsOfFreedBlocks) {
  write_file(make_alloc_free_pairs(200'000, "\r\n"));
  const Trace trace = read_trace(path_);
  EXPECT_EQ(trace.events.size(), 400'000);
  EXPECT_EQ(trace.slot_count, 1);
  EXPECT_THAT(trace.peak_live_bytes, ElementsAre(199'999));
}

TEST_F(TraceTest, CountsCrLfOnceAcrossBufferBoundary) {
  std::string blank_lines;
  for (int i = 0; i < 300'000; ++i) blank_lines += "\r\n";
  for (const std::string prefix : {"", " "}) {
    write_file(std::format("{}{}{}free,1", prefix, kHeader, blank_lines));
    EXPECT_THAT(get_read_error(), StartsWith(":300002: "));
  }
}

}  // namespace
}  // namespace snugfit::trace
