#include "runtime/interpreter.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "graph/randomness.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "runtime/control_flow.h"
#include "tensor/blocks.h"
#include "tensor/interrupt.h"

namespace layerdiff {
namespace {

double root_mean_square(const Tensor& x) {
  double sum = 0;
  each([&](double v) { sum += std::isfinite(v) ? v * v : 0; }, x);
  return std::sqrt(sum / static_cast<double>(std::max<int64_t>(x.size(), 1)));
}

bool is_half(const Value& x) { return x && is_float(x.type) && bits_of(x.type) == 16; }

}  // namespace

Values Interpreter::run(const Node& node, const Values& inputs,
                        const Arithmetic& arithmetic) const {
  check_for_interrupt();
  if (watch_) watch_();
  Values outputs;
  try {
    outputs = dispatch(node, inputs, arithmetic);
  } catch (const InputError& error) {
    throw InputError(text("node '", node.name, "' (", node.op, "): ", error.what()));
  }
  outputs.resize(node.outputs.size());
  for (Value& output : outputs) {
    if (arithmetic.emulation.round_nodes) output = arithmetic.rounded(output);
  }
  return outputs;
}

Values Interpreter::dispatch(const Node& node, const Values& inputs,
                             const Arithmetic& arithmetic) const {
  if (is_random(node)) throw Unsupported(text(node.op, " is random"));
  try {
    if (const Operator* op = find_operator(node)) return (*op)(Call{node, inputs, arithmetic});
    if (!node.graphs.empty()) return run_control_flow(*this, node, inputs, arithmetic);
    if (node.body) {
      Arithmetic inside = arithmetic;
      inside.emulation.round_nodes = arithmetic.emulation.round_steps;
      return run(*node.body, inputs, inside);
    }
  } catch (const Unsupported&) {
    const bool undefined = node.op == "Dropout" || node.op == "TopK" || node.op == "NonZero" ||
                           node.op == "Compress" || node.op == "MaxUnpool";
    if (!outside_ || undefined || !node.graphs.empty()) throw;
  }
  if (!outside_) throw Unsupported(text("the reference has no operator ", node.op));
  return run_outside(node, inputs, arithmetic);
}

Values Interpreter::run(const Graph& body, const Values& inputs,
                        const Arithmetic& arithmetic) const {
  Frame frame(body, arithmetic);
  for (size_t i = 0; i < body.inputs().size(); ++i) {
    frame.set(body.inputs()[i].name, i < inputs.size() ? inputs[i] : Value());
  }
  for (size_t id = 0; id < body.nodes().size(); ++id) {
    frame.set_outputs(body.node(id),
                      run(body.node(id), frame.inputs_of(body.node(id)), arithmetic));
    frame.release(id);
  }
  Values outputs;
  for (const std::string& name : body.outputs()) outputs.push_back(frame.find(name));
  return outputs;
}

// Nothing is known of the operator's insides. Its allowance is how far it moves when the inputs are
// shaken by theirs, and a few roundings of its typical and its own size.
Values Interpreter::run_outside(const Node& node, const Values& inputs,
                                const Arithmetic& arithmetic) const {
  constexpr double kRoundings = 16;
  if (std::ranges::any_of(inputs, [](const Value& x) { return x.items != nullptr; }))
    throw Unsupported(text("the reference has no operator ", node.op, " on sequences"));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): verdicts must repeat.
  // Only the evaluator can round as the target does inside the node. It is given the narrow type to
  // show that it should.
  const Format* storage = arithmetic.formats.storage;
  const bool emulates = node.has("computes_in_any_type") && storage != nullptr &&
                        arithmetic.emulation.round_steps && !arithmetic.emulation.saturate;
  const auto evaluate = [&](bool shake) {
    std::vector<Tensor> tensors;
    for (const Value& x : inputs) {
      Tensor data = x.data;
      if (shake && x.allowance && is_float(x.type)) {
        std::vector<double> values;
        each([&](double v, double a) { values.push_back(random() % 2 == 0 ? v + a : v - a); }, data,
             x.allowance);
        data = Tensor::of(data.type(), data.shape(), values);
      }
      DType type = is_half(x) ? DType::float32 : x.type;
      if (emulates && is_float(type)) type = storage->type;
      tensors.push_back(x ? data.as(type) : data);
    }
    return outside_(node, tensors);
  };
  Values outputs;
  // 16-bit floats go out as float32, or the evaluator's own rounding would be the larger.
  const auto half = std::ranges::find_if(inputs, is_half);
  for (const Tensor& y : evaluate(false)) {
    DType type = y.type();
    if (half != inputs.end() && type == DType::float32) type = half->type;
    if (emulates && type == storage->type) type = DType::float32;
    outputs.push_back(y ? arithmetic.exact(y, type) : Value());
  }
  outside_origins_.insert(node.origin);
  if (!arithmetic.track) return outputs;

  const std::vector<Tensor> shaken = evaluate(true);
  const bool doubtful = std::ranges::any_of(
      inputs, [](const Value& x) { return !is_float(x.type) && is_uncertain(x); });
  for (size_t i = 0; i < outputs.size(); ++i) {
    Value& y = outputs[i];
    if (!y) continue;
    if (doubtful || shaken[i].shape() != y.shape() ||
        (!is_float(y.type) && !identical(shaken[i], y.data))) {
      y = unbounded(y);
    } else if (is_float(y.type)) {
      const auto distance = [](double a, double b) {
        return std::isfinite(a - b) ? std::abs(a - b) : 0;
      };
      const Tensor moved = transform(y.data.type(), distance, y.data, shaken[i]);
      const double unit = arithmetic.formats.of(y.type).unit *
                          (bits_of(arithmetic.formats.of(y.type).type) < 32 ? 2 : kRoundings);
      const double floor = root_mean_square(moved) + unit * root_mean_square(y.data);
      const auto allowance = [=](double v, double m) {
        return std::isfinite(v) ? m + floor + unit * std::abs(v) : 0;
      };
      y.allowance = transform(y.data.type(), allowance, y.data, moved);
      y.reach = kElementLimit;
    }
  }
  return outputs;
}

bool Interpreter::went_outside(const Node& node) const {
  if (outside_origins_.contains(node.origin)) return true;
  const auto within = [&](const GraphPtr& graph) {
    return graph && std::ranges::any_of(graph->nodes(),
                                        [&](const Node& part) { return went_outside(part); });
  };
  return within(node.body) ||
         std::ranges::any_of(node.graphs, [&](const auto& entry) { return within(entry.second); });
}

Value Frame::find(const std::string& name) const {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  const auto constant = graph_.constants().find(name);
  if (constant == graph_.constants().end() || !constant->second) return {};
  return arithmetic_.stored(constant->second, constant->second.type());
}

Value Frame::get(const std::string& name) const {
  Value value = find(name);
  if (!value && !values_.contains(name))
    throw Unsupported(text("the reference has no value for tensor '", name, "'"));
  return value;
}

Values Frame::inputs_of(const Node& node) const {
  Values inputs;
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Value() : get(name));
  return inputs;
}

void Frame::set(const std::string& name, Value value) { values_[name] = std::move(value); }

void Frame::set_outputs(const Node& node, const Values& outputs) {
  for (size_t i = 0; i < outputs.size() && i < node.outputs.size(); ++i) {
    if (outputs[i] && !node.outputs[i].empty()) values_.try_emplace(node.outputs[i], outputs[i]);
  }
}

void Frame::release(size_t id) {
  for (const Names* names : {&graph_.node(id).inputs, &graph_.node(id).outputs}) {
    for (const std::string& name : *names) {
      const NodeIds& readers = graph_.consumers(name);
      if (!graph_.is_output(name) && (readers.empty() || readers.back() == id)) values_.erase(name);
    }
  }
}

Run::Run(const Interpreter& interpreter, const Graph& graph, const TensorMap& inputs,
         const Arithmetic& arithmetic)
    : interpreter_(interpreter), graph_(graph), arithmetic_(arithmetic), frame_(graph, arithmetic) {
  Arithmetic unclamped = arithmetic;
  unclamped.emulation.constant_limit = kInfinity;
  for (const Graph::Input& input : graph.inputs()) {
    const auto given = inputs.find(input.name);
    require(given != inputs.end(), "no value was given for the input '", input.name, "'");
    frame_.set(input.name,
               unclamped.stored(given->second, input.type.value_or(given->second.type())));
  }
}

Value Run::value_of(const std::string& tensor) {
  const auto producer = graph_.producer(tensor);
  for (; producer && next_ <= *producer; ++next_) {
    if (next_ > 0) frame_.release(next_ - 1);
    const Node& node = graph_.node(next_);
    try {
      frame_.set_outputs(node, interpreter_.run(node, frame_.inputs_of(node), arithmetic_));
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): its outputs stay absent.
    }
  }
  return frame_.find(tensor);
}

}  // namespace layerdiff
