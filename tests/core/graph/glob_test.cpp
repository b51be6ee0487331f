#include "graph/glob.h"

#include <gtest/gtest.h>

namespace layerdiff {
namespace {

TEST(Glob, StarsAndQuestionMarksStandForAnyCharacters) {
  EXPECT_TRUE(fits_glob("*", ""));
  EXPECT_TRUE(fits_glob("/block*/Conv", "/block.1/inner/Conv"));
  EXPECT_TRUE(fits_glob("*ab*c", "aabxabc"));
  EXPECT_TRUE(fits_glob("a\\?", "a\\b"));
  EXPECT_TRUE(fits_glob("?_1", "層_1"));
  EXPECT_FALSE(fits_glob("conv", "conv1"));
  EXPECT_FALSE(fits_glob("conv?", "conv"));
  EXPECT_FALSE(fits_glob("conv*", "Conv1"));
}

TEST(Glob, BracketsHoldASet) {
  EXPECT_TRUE(fits_glob("relu[0-35]", "relu2"));
  EXPECT_FALSE(fits_glob("relu[0-35]", "relu4"));
  EXPECT_TRUE(fits_glob("relu[!0-3]", "relu4"));
  EXPECT_FALSE(fits_glob("relu[^0-3]", "relu2"));
  EXPECT_TRUE(fits_glob("relu[[:digit:]]", "relu7"));
  EXPECT_FALSE(fits_glob("relu[[:digit:]]", "relux"));
  EXPECT_TRUE(fits_glob("[]a][a-]", "]-"));
  EXPECT_TRUE(fits_glob("[α-γ]", "β"));
}

TEST(Glob, ABracketThatIsNotClosedIsACharacter) {
  EXPECT_TRUE(fits_glob("x[*", "x[0]"));
  EXPECT_FALSE(fits_glob("x[0", "x0"));
}

}  // namespace
}  // namespace layerdiff
