#include "ops/elementwise.h"

#include <algorithm>
#include <cmath>

#include "tensor/layout.h"

namespace layerdiff {
namespace {

constexpr size_t kMostInputs = 3;

template <class T>
struct Operands {
  std::array<Block<T>, kMostInputs> blocks;
  std::array<const T*, kMostInputs> pointers{};

  Operands(const std::vector<BroadcastReader>& readers, int64_t offset, int64_t count) {
    for (size_t k = 0; k < readers.size(); ++k) {
      readers[k].read(offset, first(blocks[k], count));
      pointers[k] = blocks[k].data();
    }
  }
};

/// An input with an allowance, and the multiples of it at which to probe the function.
struct Uncertain {
  size_t input;
  BroadcastReader allowance;
  struct Probe {
    double distance;
    double weight;
  };
  std::vector<Probe> probes;
};

std::vector<Uncertain::Probe> probes_for(const Value& x, Accuracy::Kind kind) {
  // An integer's allowance is a hard bound, and so is that of a result that jumps.
  const double reach = is_float(x.type) ? x.reach : 1;
  if (kind == Accuracy::Kind::jumps) return {{reach, 1}, {-reach, 1}};
  // A kink just out of the allowance's sight can still be crossed by an error at the limit.
  if (kind == Accuracy::Kind::kinked && reach > 1) {
    return {{1, 1}, {-1, 1}, {reach, 1 / reach}, {-reach, 1 / reach}};
  }
  return {{1, 1}, {-1, 1}};
}

void add_propagated(const Kernel& kernel, const Uncertain& uncertain, const Operands<double>& x,
                    const Block<>& y, int64_t offset, int64_t count, Block<>& variance) {
  Block<> a;
  Block<> moved;
  Block<> probed;
  Block<> largest;
  uncertain.allowance.read(offset, first(a, count));
  auto pointers = x.pointers;
  pointers[uncertain.input] = moved.data();
  std::ranges::fill(first(largest, count), 0);
  for (const Uncertain::Probe& probe : uncertain.probes) {
    map_run([distance = probe.distance](double value, double by) { return value + distance * by; },
            count, moved.data(), x.pointers[uncertain.input], a.data());
    kernel.real(pointers.data(), probed.data(), count);
    // A probe outside the function's domain gives NaN, which max() passes over.
    vectorised([&, count, weight = probe.weight] {
      for (int64_t i = 0; i < count; ++i)
        largest[i] = std::max(largest[i], weight * std::abs(probed[i] - y[i]));
    });
  }
  vectorised([&, count] {
    for (int64_t i = 0; i < count; ++i) variance[i] += largest[i] * largest[i];
  });
}

/// The allowances: the operator's own rounding, and the variances that its inputs bring.
Block<> allowances_of(const Accuracy& accuracy, const Format& format, const Rounding& rounding,
                      const Block<>& x, const Block<>& y, const Block<>& variances, int64_t count) {
  const double rounds = accuracy.relative > 0 ? 1 : 0;
  const auto rounded = [=](double operand, double value, double variance) {
    const double size = std::abs(value);
    const double of_input = accuracy.of_input * std::min(std::abs(operand), format.largest);
    const double own = rounds * rounding.floor(size) +
                       format.unit * (accuracy.relative * size + accuracy.absolute + of_input);
    return size < kInfinity ? std::sqrt(variance + own * own) : 0;
  };
  Block<> out;
  map_run(rounded, count, out.data(), x.data(), y.data(), variances.data());
  if (!accuracy.exact_if_possible) return out;

  const double holds_all = format.type == DType::float64 ? kInfinity : 0;
  vectorised([=, values = y.data(), inherited = variances.data(), a = out.data()] {
    for (int64_t i = 0; i < count; ++i) {
      const double size = std::abs(values[i]);
      const double if_exact = size >= rounding.underflow ? 0 : size;
      const double if_held = inherited[i] == 0 ? if_exact : a[i];
      const double otherwise = size < holds_all ? if_held : a[i];
      a[i] = format.round_narrow(size) == size ? if_held : otherwise;
    }
  });
  return out;
}

/// Without allowances, on float32 tensors.
void apply_single(const Kernel& kernel, const std::vector<BroadcastReader>& readers, Tensor& y) {
  for_blocks(y.size(), [&](int64_t offset, int64_t count) {
    std::array<Block<float>, kMostInputs> scratch;
    std::array<const float*, kMostInputs> x{};
    for (size_t k = 0; k < readers.size(); ++k)
      x[k] = readers[k].floats(offset, first(scratch[k], count));
    kernel.single(x.data(), y.data<float>() + offset, count);
  });
}

}  // namespace

Value apply(const Arithmetic& arithmetic, const Values& inputs, const Kernel& kernel,
            const Accuracy& accuracy, std::optional<DType> type) {
  Shape shape;
  for (const Value& x : inputs) shape = broadcast(shape, x.shape());
  std::vector<BroadcastReader> readers;
  std::vector<Uncertain> uncertain;
  bool integers = static_cast<bool>(kernel.integer);
  for (const Value& x : inputs) {
    if (arithmetic.track && x.allowance) {
      uncertain.push_back({readers.size(), {x.allowance, shape}, probes_for(x, accuracy.kind)});
    }
    readers.emplace_back(x.data, shape);
    integers &= !is_float(x.data.type());
  }

  Value result;
  result.type = type.value_or(inputs.front().type);
  result.data = Tensor(arithmetic.working_type(result.type), shape);
  const Accuracy own = is_float(result.type) ? accuracy : Accuracy{};
  if (!uncertain.empty() || (arithmetic.track && own.relative > 0)) {
    result.allowance = Tensor(is_float(result.type) ? result.data.type() : DType::float32, shape);
  }
  if (accuracy.kind == Accuracy::Kind::jumps) result.reach = 1;
  const auto is_single = [](const Value& x) { return x.data.type() == DType::float32; };
  if (kernel.single && !result.allowance && is_single(result) &&
      std::ranges::all_of(inputs, is_single)) {
    apply_single(kernel, readers, result.data);
    return result;
  }
  const Format& format = arithmetic.formats.of(result.type);
  const Rounding rounding = arithmetic.rounding(result.type);
  const auto& exact = inputs.front().type == DType::uint64 ? kernel.unsigned64 : kernel.integer;

  for_blocks(result.data.size(), [&](int64_t offset, int64_t count) {
    if (integers) {
      Block<int64_t> y;
      exact(Operands<int64_t>(readers, offset, count).pointers.data(), y.data(), count);
      result.data.write(offset, first(y, count));
      if (!result.allowance) return;
    }
    const Operands<double> x(readers, offset, count);
    Block<> y;
    kernel.real(x.pointers.data(), y.data(), count);
    if (!integers) result.data.write(offset, first(y, count));
    if (!result.allowance) return;
    Block<> variances;
    std::ranges::fill(first(variances, count), 0);
    for (const Uncertain& input : uncertain)
      add_propagated(kernel, input, x, y, offset, count, variances);
    Block<> a = allowances_of(own, format, rounding, x.blocks[0], y, variances, count);
    if (!is_float(result.type)) {
      vectorised([&, count] {
        for (int64_t i = 0; i < count; ++i) a[i] = std::ceil(a[i]);
      });
    }
    result.allowance.write(offset, first(a, count));
  });
  return result;
}

Operator elementwise(size_t arity, Kernel kernel, Accuracy accuracy, std::optional<DType> type) {
  return [=, kernel = std::move(kernel)](const Call& c) -> Values {
    if (c.node.has("broadcast")) throw Unsupported("broadcasting as it was before opset 7");
    Values inputs;
    for (size_t i = 0; i < arity; ++i) inputs.push_back(c[i]);
    return {apply(c.arithmetic, inputs, kernel, accuracy, type)};
  };
}

}  // namespace layerdiff
