// Seeded nonsense for every operator and for the core's parsers. Each must give a result or one of
// our errors; the sanitisers watch for the rest. LAYERDIFF_FUZZ sets the number of rounds.

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "diagnosis/diagnosis.h"
#include "graph/json.h"
#include "ops/registry.h"
#include "runtime/simulator.h"
#include "support/noise.h"

namespace layerdiff {
namespace {

long rounds() {
  const char* setting = std::getenv("LAYERDIFF_FUZZ");
  return setting != nullptr ? std::strtol(setting, nullptr, 10) : 400;
}

class Nonsense {
 public:
  explicit Nonsense(size_t seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  int64_t integer() {
    return below(12) > 0 ? among<int64_t>({0, 0, 1, 1, 1, 2, 2, 3, -1})
                         : among<int64_t>({-7, 9, 11, INT64_MAX, INT64_MIN, int64_t{1} << 45});
  }
  double real() {
    return below(8) > 0 ? among({0.5, 1.0, 2.0}) : among<double>({0, -1, 1e30, kInfinity, NAN});
  }
  Ints integers(size_t count) {
    Ints values(count);
    for (int64_t& value : values) value = integer();
    return values;
  }

  Node node(const std::string& key) {
    const size_t dot = key.rfind('.');
    const bool standard = dot == std::string::npos;
    Node made{"n",
              standard ? key : key.substr(dot + 1),
              standard ? "" : key.substr(0, dot),
              among<int64_t>({7, 11, 13, 18, 23}),
              {},
              Names(among<size_t>({1, 1, 1, 2, 3}), "y")};
    // Most rounds have few attributes, so that they get past the first check.
    const size_t rarity = among<size_t>({2, 5, 20});
    const size_t length = 1 + below(2);
    for (const char* name : kIntegers) {
      if (below(rarity) == 0) made.attributes[name] = integer();
    }
    for (const char* name : kLists) {
      const bool needed = name == std::string("kernel_shape");
      if (below(needed ? 1 : rarity) == 0)
        made.attributes[name] = integers(length * among<size_t>({1, 1, 2}));
    }
    for (const char* name : {"alpha", "beta", "epsilon", "spatial_scale", "scale", "clip"}) {
      if (below(rarity) == 0) made.attributes[name] = real();
    }
    for (const char* name : {"mode", "auto_pad", "reduction", "direction", "equation",
                             "coordinate_transformation_mode"}) {
      if (below(name == std::string("equation") ? 1 : 4 * rarity) == 0)
        made.attributes[name] = std::string(
            among({"linear", "cubic", "reflect", "wrap", "SAME_UPPER", "add", "bidirectional",
                   "LEFT", "ij,jk", "...i->i", "ii", "tf_crop_and_resize", "align_corners", ""}));
    }
    return made;
  }

  std::vector<Tensor> operands() {
    std::vector<Tensor> tensors;
    const size_t rank = below(5);
    const auto extent = among<int64_t>({1, 2, 2, 3, 4});
    for (auto count = among<size_t>({0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 8, 9}); count > 0; --count) {
      Shape shape(below(2) == 0 || tensors.empty() ? rank : among<size_t>({0, 1, 1, 2, 3}), extent);
      for (int64_t& size : shape) size = below(6) > 0 ? size : static_cast<int64_t>(below(5));
      const DType type =
          among({DType::float32, DType::float32, DType::float32, DType::int64, DType::int64,
                 DType::uint8, DType::int32, DType::float16, DType::boolean});
      std::vector<double> values(count_of(shape));
      for (double& value : values) value = real();
      if (type == DType::int64) {
        tensors.push_back(Tensor::list(integers(values.size())).reshaped(shape));
      } else {
        tensors.push_back(below(25) == 0 ? Tensor() : Tensor::of(type, shape, values));
      }
    }
    return tensors;
  }

  std::string mutated(std::string bytes) {
    for (size_t count = 1 + below(3); count > 0; --count)
      bytes.replace(below(bytes.size()), below(3), below(3),
                    static_cast<char>(below(2) == 0 ? random_() : bytes[below(bytes.size())]));
    return bytes;
  }

 private:
  static constexpr std::array kIntegers{"axis",
                                        "group",
                                        "keepdims",
                                        "to",
                                        "ceil_mode",
                                        "transA",
                                        "transB",
                                        "k",
                                        "blocksize",
                                        "block_size",
                                        "batch_dims",
                                        "size",
                                        "p",
                                        "num_outputs",
                                        "hidden_size",
                                        "layout",
                                        "num_groups",
                                        "num_heads",
                                        "q_num_heads",
                                        "kv_num_heads",
                                        "is_causal",
                                        "K",
                                        "N",
                                        "bits",
                                        "start",
                                        "end",
                                        "onesided",
                                        "inverse",
                                        "antialias",
                                        "output_height",
                                        "output_width",
                                        "sampling_ratio",
                                        "rotary_embedding_dim",
                                        "time_axis",
                                        "batch_axis",
                                        "fmod",
                                        "channels_last"};
  static constexpr std::array kLists{"axes",      "kernel_shape",   "strides",     "pads",
                                     "dilations", "perm",           "split",       "starts",
                                     "ends",      "output_padding", "output_shape"};
  std::mt19937_64 random_;
};

template <class Step>
bool succeeds(const Step& step) {
  try {
    step();
    return true;
  } catch (const InputError&) {
    return false;
  } catch (const Unsupported&) {
    return false;
  }
}

class EveryOperator : public testing::TestWithParam<std::string> {};

TEST_P(EveryOperator, ComputesOrRefuses) {
  Nonsense nonsense(std::hash<std::string>()(GetParam()));
  for (long round = rounds(); round > 0; --round) {
    const Arithmetic arithmetic{.track = round % 2 == 0};
    const Node node = nonsense.node(GetParam());
    Values inputs;
    for (const Tensor& x : nonsense.operands())
      inputs.push_back(x ? arithmetic.stored(x, x.type()) : Value());
    ASSERT_NO_THROW(succeeds([&] { (void)Interpreter().run(node, inputs, arithmetic); })) << round;
  }
}

TEST(Fuzz, LrnRefusesTheLowestSize) {
  const Node node{"", "LRN", "", 13, {"x"}, {"y"}, {{"size", std::numeric_limits<int64_t>::min()}}};
  EXPECT_THROW((void)Interpreter().run(node, {Arithmetic().exact(noise({1, 2, 2, 2}, 1))}, {}),
               InputError);
}

TEST(Fuzz, AQuantiserRefusesMoreZeroPointsThanChannels) {
  const Node node{"", "QuantizeLinear", "", 13, {"x", "scale", "zero_point"}, {"y"}};
  const Arithmetic how;
  const Values inputs{how.exact(noise({2, 1}, 1)), how.exact(Tensor::scalar(DType::float32, 1)),
                      how.exact(Tensor::list({0, 0, 0}).as(DType::uint8))};
  EXPECT_THROW((void)Interpreter().run(node, inputs, {}), InputError);
}

TEST(Fuzz, PadAndOneHotRefuseAbsurdSizes) {
  const auto list = [](const Ints& values) { return Arithmetic().exact(Tensor::list(values)); };
  const Node pad{"", "Pad", "", 13, {"x", "pads"}, {"y"}};
  EXPECT_THROW(
      (void)Interpreter().run(pad, {list({1}), list({std::numeric_limits<int64_t>::min(), 0})}, {}),
      InputError);
  const Node hot{"", "OneHot", "", 11, {"x", "depth", "values"}, {"y"}};
  EXPECT_THROW(
      (void)Interpreter().run(hot, {list({1}), list({int64_t{1} << 62}), list({0, 1})}, {}),
      InputError);
}

Names operator_names() {
  Names names;
  for (const auto& [name, op] : operators()) names.push_back(name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Fuzz, EveryOperator, testing::ValuesIn(operator_names()),
                         [](const auto& info) {
                           std::string name = info.param;
                           std::ranges::replace(name, '.', '_');
                           return name;
                         });

GraphPtr small_graph() {
  return std::make_shared<Graph>(
      std::vector<Graph::Input>{{"x", DType::float32}}, Names{"y"},
      std::vector<Node>{{"a", "Gemm", "", 13, {"x", "w"}, {"m"}, {{"alpha", 9e4}}},
                        {"b", "Softmax", "", 13, {"m"}, {"y"}, {{"axis", int64_t{1}}}}},
      TensorMap{{"w", noise({4, 4}, 1)}});
}

TEST(Fuzz, AGraphsJson) {
  const GraphDocument seed = graph_to_json(*small_graph());
  Nonsense nonsense(1);
  long accepted = 0;
  for (long round = 10 * rounds(); round > 0; --round)
    accepted +=
        succeeds([&] { graph_from_json({nonsense.mutated(seed.json), seed.tensors}); }) ? 1 : 0;
  EXPECT_GT(accepted, 0);
}

TEST(Fuzz, ASavedDiagnosis) {
  Diagnosis diagnosis(small_graph(), Interpreter(), {});
  Simulator target(Interpreter(), &format_named("fp16"));
  diagnosis.add({{"x", noise({3, 4}, 2)}}, target);
  const std::string state = diagnosis.save();
  const std::string result = to_json(diagnosis.result());
  Nonsense nonsense(2);
  for (long round = rounds(); round > 0; --round)
    succeeds([&] { diagnosis.restore(nonsense.mutated(state)); });
  diagnosis.restore(state);
  EXPECT_EQ(to_json(diagnosis.result()), result);
}

}  // namespace
}  // namespace layerdiff
