#include "runtime/control_flow.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/registry.h"

namespace layerdiff {
namespace {

constexpr int64_t kMostIterations = 1'000'000;

class Flow {
 public:
  Flow(const Interpreter& interpreter, const Call& c) : interpreter_(interpreter), c_(c) {
    const int64_t captured = c.integer("captured", 0);
    require(captured >= 0 && captured <= std::ssize(c.inputs),
            "it captures more tensors than it reads");
    own_.assign(c.inputs.begin(), c.inputs.end() - captured);
  }

  Values branch() { return call(holds(c_[0]) ? "then_branch" : "else_branch", {}); }

  Values loop() {
    own_.resize(std::max<size_t>(own_.size(), 2));
    const int64_t trips = own_[0] ? own_[0].data.reshaped({}).ints()[0] : INT64_MAX;
    Values state(own_.begin() + 1, own_.end());
    const bool conditional = static_cast<bool>(state[0]);
    if (!conditional) state[0] = c_.arithmetic.exact(Tensor::scalar(DType::boolean, 1));
    require(conditional || own_[0], "the loop has no end");
    for (int64_t i = 0; i < trips && (!conditional || holds(state[0])); ++i) {
      require(i < kMostIterations, "the loop has not ended after ", kMostIterations, " iterations");
      Values given{reshaped(c_.constant({i}), {})};
      given.insert(given.end(), state.begin(), state.end());
      advance(state, given);
    }
    state.erase(state.begin());
    return finish(state);
  }

  Values scan() {
    if (c_.node.opset < 9) throw Unsupported("Scan as it was in opset 8");
    const int64_t scanned = c_.node.get<int64_t>("num_scan_inputs");
    require(scanned > 0 && scanned <= std::ssize(own_), "num_scan_inputs is not possible");
    Values state(own_.begin(), own_.end() - scanned);
    const int64_t length = c_[state.size()].dim(setting("scan_input_axes", 0));
    for (int64_t i = 0; i < length; ++i) {
      Values given = state;
      for (int64_t k = 0; k < scanned; ++k) {
        const int64_t at = setting("scan_input_directions", k) != 0 ? length - 1 - i : i;
        given.push_back(c_.op("Gather", {c_[state.size() + k], reshaped(c_.constant({at}), {})},
                              {{"axis", setting("scan_input_axes", k)}}));
      }
      advance(state, given);
    }
    return finish(state);
  }

 private:
  [[nodiscard]] static bool holds(const Value& condition) {
    if (!condition || is_uncertain(condition))
      throw Unsupported("rounding could change the path that it takes");
    return condition.data.reshaped({}).at(0) != 0;
  }

  [[nodiscard]] int64_t setting(const char* key, size_t i) const {
    const Ints list = c_.node.get(key, Ints());
    return i < list.size() ? list[i] : 0;
  }

  Values call(const char* key, Values given) {
    const auto graph = c_.node.graphs.find(key);
    require(graph != c_.node.graphs.end(), "attribute '", key, "' is missing");
    given.insert(given.end(), c_.inputs.end() - c_.integer("captured", 0), c_.inputs.end());
    require(given.size() == graph->second->inputs().size(), "its ", key,
            " takes another number of inputs");
    return interpreter_.run(*graph->second, given, c_.arithmetic);
  }

  void advance(Values& state, const Values& given) {
    const Values results = call("body", given);
    require(results.size() >= state.size(), "its body has too few outputs");
    std::copy_n(results.begin(), state.size(), state.begin());
    gathered_.resize(results.size() - state.size());
    for (size_t k = 0; k < gathered_.size(); ++k) gathered_[k].push_back(results[state.size() + k]);
  }

  Values finish(Values outputs) {
    if (outputs.size() + gathered_.size() < c_.node.outputs.size())
      throw Unsupported("without an iteration, the shape of what it gathers is not known");
    for (size_t k = 0; k < gathered_.size(); ++k) {
      if (setting("scan_output_directions", k) != 0) std::ranges::reverse(gathered_[k]);
      outputs.push_back(stacked(gathered_[k], setting("scan_output_axes", k)));
    }
    return outputs;
  }

  const Interpreter& interpreter_;
  const Call& c_;
  Values own_;
  std::vector<Values> gathered_;
};

}  // namespace

Values run_control_flow(const Interpreter& interpreter, const Node& node, const Values& inputs,
                        const Arithmetic& arithmetic) {
  const Call c{node, inputs, arithmetic};
  Flow flow(interpreter, c);
  if (node.op == "If") return flow.branch();
  return node.op == "Loop" ? flow.loop() : flow.scan();
}

}  // namespace layerdiff
