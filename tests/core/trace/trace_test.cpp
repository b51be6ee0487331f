#include "trace/trace.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "support/noise.h"
#include "tensor/error.h"

namespace layerdiff {
namespace {

TEST(Trace, AppearsOnlyWhenCommittedAndKeepsNamesAndOrder) {
  const auto path =
      std::filesystem::temp_directory_path() / text("layerdiff-test-", getpid(), ".h5");
  const Names names{"z/1", "", "..", "%", std::string("a\0b", 3)};
  TraceWriter writer(path);
  for (const std::string& name : names)
    writer.write("samples/0/taps", name, noise({2, 3}, name.size(), DType::bfloat16));
  EXPECT_FALSE(std::filesystem::exists(path));
  writer.commit();

  const auto taps = TraceReader(path).group("samples/0/taps");
  std::filesystem::remove(path);
  EXPECT_EQ(taps->names(), names);
  for (const std::string& name : names)
    EXPECT_TRUE(identical(taps->read(name), noise({2, 3}, name.size(), DType::bfloat16)));
}

}  // namespace
}  // namespace layerdiff
