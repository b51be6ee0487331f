#include "trace/trace.h"

#include <gtest/gtest.h>

#include "support/noise.h"
#include "tensor/error.h"
#include "tensor/system.h"

namespace layerdiff {
namespace {

TEST(Trace, AppearsOnlyWhenCommittedAndKeepsNamesAndOrder) {
  auto path = std::filesystem::temp_directory_path() / text("layerdiff-test-", os::process_id());
  path += u8"-層.h5";
  const Names names{"z/1", "", "..", "%", std::string("a\0b", 3)};
  TraceWriter writer(path);
  for (const std::string& name : names)
    writer.write("samples/0/taps", name, noise({2, 3}, name.size(), DType::bfloat16));
  EXPECT_FALSE(std::filesystem::exists(path));
  writer.commit();

  auto taps = TraceReader(path).group("samples/0/taps");
  EXPECT_EQ(taps->names(), names);
  for (const std::string& name : names)
    EXPECT_TRUE(identical(taps->read(name), noise({2, 3}, name.size(), DType::bfloat16)));
  taps.reset();  // Windows does not remove a file that is open.
  EXPECT_TRUE(std::filesystem::remove(path));
}

}  // namespace
}  // namespace layerdiff
