#include "tensor/interrupt.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "diagnosis/diagnosis.h"
#include "support/targets.h"

namespace layerdiff {
namespace {

struct CtrlC : std::exception {};

/// While it lives, the check after `allowed` others throws. Like Python's, it throws only once.
class Pressed {
 public:
  explicit Pressed(int64_t allowed) {
    checks_left = allowed;
    set_interrupt_check([] {
      if (checks_left-- == 0) throw CtrlC();
    });
  }
  ~Pressed() { set_interrupt_check(nullptr); }

  [[nodiscard]] bool was_seen() const { return checks_left < 0; }

 private:
  static inline int64_t checks_left = 0;
};

constexpr int64_t kLongTask = 1 << 24;

TEST(Interrupt, StopsOneLargeNode) {
  const Value x = Arithmetic().exact(noise({768, 768}, 1));
  for (const Node& large : {node("y", "MatMul", {"x", "x"}), node("y", "Tanh", {"x"}),
                            node("y", "Softmax", {"x"}), node("y", "Det", {"x"})}) {
    const Pressed pressed(1);  // The first check comes before the node.
    EXPECT_THROW((void)Interpreter().run(large, Values(large.inputs.size(), x), {}), CtrlC)
        << large.op;
  }
}

TEST(Interrupt, StopsALongSort) {
  // Reading and writing these tensors makes only a few checks.
  const Value x = Arithmetic().exact(noise({1 << 16}, 1));
  for (const Node& sorts : {node("y", "ArgMax", {"x"}), node("y", "Unique", {"x"})}) {
    const Pressed pressed(20);
    EXPECT_THROW((void)Interpreter().run(sorts, {x}, {}), CtrlC) << sorts.op;
  }
}

TEST(Interrupt, StopsTasksThatWouldNeverEnd) {
  // A helper's task ends only when the loop has failed. The caller is in one too, or waits for one.
  const Pressed pressed(3);
  const auto endless = [](int64_t) {
    while (true) allow_interrupt(1);
  };
  EXPECT_THROW(parallel_for(4, kLongTask, endless), CtrlC);
}

TEST(Interrupt, IsNotHiddenByTheErrorOfAnotherThread) {
  if (thread_count() < 2) GTEST_SKIP() << "it needs two threads";
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> started = 0;
  const auto task = [&](int64_t) {
    ++started;
    while (started < 2) std::this_thread::yield();
    require(std::this_thread::get_id() == caller, "an error that the core would handle");
    for (int i = 0; i < 1000; ++i) std::this_thread::yield();  // The helper usually fails first.
    throw CtrlC();
  };
  EXPECT_THROW(parallel_for(2, kLongTask, task), CtrlC);
}

TEST(Interrupt, EndsEveryStageOfADiagnosis) {
  const GraphPtr graph = graph_of({node("a", "MatMul", {"x", "w"}), node("y", "Softmax", {"a"})},
                                  {{"w", noise({16, 16}, 1)}});
  const TensorMap inputs{{"x", noise({8, 16}, 2)}};
  Planted faulty = Planted::scaling({{"a", 1.01}});
  int interrupted_runs = 0;
  // Steps grow, since the search for a cause makes hundreds of checks.
  for (int64_t allowed = 0;; allowed += 1 + allowed / 10) {
    Diagnosis diagnosis(graph, Interpreter(), {});
    const Pressed pressed(allowed);
    try {
      diagnosis.add(inputs, faulty);
      ASSERT_FALSE(pressed.was_seen()) << "check " << allowed << " was swallowed";
      EXPECT_EQ(diagnosis.result().verdict(), "divergent");
      break;
    } catch (const CtrlC&) {
      ++interrupted_runs;
    }
  }
  EXPECT_GT(interrupted_runs, 10);
}

}  // namespace
}  // namespace layerdiff
