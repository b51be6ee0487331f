// Judging one layer under a profile.
#pragma once

#include <gtest/gtest.h>

#include "diagnosis/judge/judgement.h"
#include "support/targets.h"

namespace layerdiff {
inline namespace support {  // The operators have a Kernel too.

/// The whole graph as one layer.
struct Kernel {
  GraphPtr graph;
  Tensor x;
  Formats formats;
  std::string profile;

  [[nodiscard]] Judgement judged(const Tensor& actual) const {
    const Interpreter interpreter;
    const Replayer replayer(interpreter, *graph,
                            Taps({{"x", x}}, {{0, recording_of({{"y", actual}})}}, {{"y", "y"}}),
                            formats, profile_named(profile));
    const Layer layer = layer_above(*graph, "y", {});
    return judge_layer(replayer, layer, replayer.replay(layer, replayer.arithmetic), actual);
  }
};

inline void expect_only_excused(const Kernel& kernel, std::string_view variant,
                                const Tensor& legitimate, const Tensor& faulty,
                                Status status = Status::ok) {
  EXPECT_EQ(kernel.judged(legitimate).variant, variant);
  EXPECT_EQ(kernel.judged(legitimate).status, status);
  EXPECT_EQ(kernel.judged(faulty).variant, "");
  EXPECT_EQ(kernel.judged(faulty).status, Status::defect);
}

}  // namespace support
}  // namespace layerdiff
