// A third-party backend in C++: a toy runtime whose Tanh is only a clamp.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "diagnosis/diagnosis.h"

using namespace layerdiff;

class Toy : public Backend {
 public:
  void run(const Graph& graph, const Request& request, const Sink& sink) override {
    TensorMap values = request.inputs;
    for (const Node& node : graph.nodes()) {
      const Tensor& x = values.at(node.inputs[0]);
      std::vector<double> y = x.doubles();
      for (double& v : y) v = node.op == "Tanh" ? std::clamp(v, -1.0, 1.0) : std::exp(v);
      values[node.outputs[0]] = Tensor::of(DType::float32, x.shape(), y);
    }
    for (const std::string& name : request.taps) sink(name, values.at(name));
  }
};

int main() {
  const auto graph =
      std::make_shared<Graph>(std::vector<Graph::Input>{{"x", DType::float32}}, Names{"y"},
                              std::vector<Node>{{"first", "Exp", "", 13, {"x"}, {"a"}},
                                                {"squash", "Tanh", "", 13, {"a"}, {"b"}},
                                                {"last", "Exp", "", 13, {"b"}, {"y"}}},
                              TensorMap{});
  Toy toy;
  Diagnosis diagnosis(graph, Interpreter(), Options());
  diagnosis.add({{"x", Tensor::of(DType::float32, {4}, {-2, -1, 0, 1})}}, toy);
  std::cout << to_json(diagnosis.result()) << '\n';
}
