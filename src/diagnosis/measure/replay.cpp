#include "diagnosis/measure/replay.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace layerdiff {

Replayer::Replayer(const Interpreter& interpreter, const Graph& graph, Taps taps,
                   const Formats& formats, const Profile& profile)
    : interpreter(interpreter),
      graph(graph),
      taps(std::move(taps)),
      arithmetic{.track = true, .formats = formats},
      profile(&profile) {}

Value Replayer::input(const Layer& layer, const std::string& name, const Arithmetic& how) const {
  if (graph.is_input(name)) {
    Arithmetic unclamped = how;
    unclamped.emulation.constant_limit = kInfinity;
    const Tensor& given = taps.inputs().at(name);
    return unclamped.stored(
        given,
        std::ranges::find(graph.inputs(), name, &Graph::Input::name)->type.value_or(given.type()));
  }
  const Tensor tensor = taps.read(name, layer.nodes.back());
  const DType declared = taps[name].declared.value_or(tensor.type());
  return taps[name].exact ? how.exact(tensor, declared) : how.tapped(tensor, declared);
}

Value Replayer::replay(const Layer& layer, const Arithmetic& how,
                       const Alteration& alteration) const {
  return run(layer, how, alteration, nullptr);
}

Value Replayer::replay_next(const Layer& layer) {
  const size_t batch = taps.batch_of(layer.nodes.back());
  if (std::exchange(shared_batch_, batch) != batch) shared_.clear();
  return run(layer, arithmetic, {}, &shared_);
}

Layer Replayer::whole(const Layer& layer) const {
  return layer.borrowed.empty() ? layer : layer_above(graph, layer.tensor, taps.tensors());
}

Value Replayer::run(const Layer& layer, const Arithmetic& how, const Alteration& alteration,
                    std::map<std::string, Value>* shared) const {
  const auto is_shared = [&](const std::string& name) {
    return shared != nullptr && shared->contains(name);
  };
  if (!std::ranges::all_of(layer.borrowed, is_shared))
    return run(whole(layer), how, alteration, shared);

  // Backwards: which nodes are needed, and which of them is the last to read each tensor.
  std::map<std::string, size_t> last_reader{{layer.tensor, graph.nodes().size()}};
  NodeIds needed;
  const auto is_input = [&](const std::string& name) {
    return std::ranges::binary_search(layer.inputs, name);
  };
  for (auto id = layer.nodes.rbegin(); id != layer.nodes.rend(); ++id) {
    const auto missing = [&](const std::string& name) {
      return last_reader.contains(name) && !is_input(name) && !alteration.values.contains(name) &&
             !is_shared(name);
    };
    if (std::ranges::none_of(graph.node(*id).outputs, missing)) continue;
    needed.push_back(*id);
    for (const std::string& name : graph.node(*id).inputs) last_reader.try_emplace(name, *id);
  }

  Frame frame(graph, how);
  for (const auto& [name, reader] : last_reader) {
    if (const auto given = alteration.values.find(name); given != alteration.values.end()) {
      frame.set(name, given->second);
    } else if (is_input(name)) {
      frame.set(name, input(layer, name, how));
    } else if (is_shared(name)) {
      frame.set(name, shared->at(name));
    }
  }
  for (const size_t id : std::views::reverse(needed)) {
    const Node& node = graph.node(id);
    const Values inputs = frame.inputs_of(node);
    Values outputs;
    try {
      outputs = interpreter.run(node, inputs, how);
    } catch (const InputError& error) {
      throw Unsupported(text("the target's values do not fit ", error.what()));
    }
    if (alteration.observe) alteration.observe(id, inputs, outputs);
    frame.set_outputs(node, outputs);
    for (size_t i = 0; shared != nullptr && i < outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      const NodeIds& readers = graph.consumers(name);
      const bool read_later = !readers.empty() && readers.back() > layer.nodes.back();
      if (outputs[i] && read_later && !taps.tensors().contains(name)) (*shared)[name] = outputs[i];
    }
    for (const std::string& name : node.inputs) {
      if (last_reader[name] == id) frame.set(name, {});
    }
  }
  for (const size_t id : layer.nodes) {
    for (const std::string& name : graph.node(id).inputs) {
      if (is_shared(name) && graph.consumers(name).back() <= layer.nodes.back())
        shared->erase(name);
    }
  }
  return frame.get(layer.tensor);
}

}  // namespace layerdiff
