#include "ops/window.h"

#include <algorithm>

#include "tensor/interrupt.h"

namespace layerdiff {

Ints Window::sources(int64_t begin, int64_t count) const {
  const int64_t rank = std::ssize(input);
  const int64_t places = count_of(kernel);
  Ints starts;
  for (int64_t p = 0; p < count; ++p) {
    allow_interrupt(rank);
    const Ints position = unravel(begin + p, output);
    for (int64_t d = 0; d < rank; ++d) starts.push_back(position[d] * strides[d] - pads[d]);
  }
  Ints table(places * count);
  for (int64_t k = 0; k < places; ++k) {
    allow_interrupt(count);
    const Ints place = unravel(k, kernel);
    for (int64_t p = 0; p < count; ++p) {
      int64_t offset = 0;
      int64_t outside = 0;
      for (int64_t d = 0; d < rank; ++d) {
        const int64_t at = starts[p * rank + d] + place[d] * dilations[d];
        if (at < 0 || at >= input[d]) {
          outside = std::min(outside, at >= input[d] + pads[rank + d] ? kOverhang : kPadding);
        }
        offset = offset * input[d] + at;
      }
      table[k * count + p] = outside < 0 ? outside : offset;
    }
  }
  return table;
}

Stretches Window::stretches(int64_t begin, int64_t count) const {
  const int64_t last = std::ssize(input) - 1;
  const int64_t stride = strides[last];
  Stretches found;
  const auto add = [&](int64_t source, int64_t length) {
    if (length > 0) found.push_back({source, length});
  };
  for (int64_t k = 0; k < count_of(kernel); ++k) {
    const Ints place = unravel(k, kernel);
    for (int64_t p = begin; p < begin + count;) {
      const Ints position = unravel(p, output);
      const int64_t length = std::min(output[last] - position[last], begin + count - p);
      p += length;
      const auto read_at = [&](int64_t d) {
        return position[d] * strides[d] - pads[d] + place[d] * dilations[d];
      };
      int64_t row = 0;
      bool has_row = true;
      for (int64_t d = 0; d < last && has_row; ++d) {
        has_row = 0 <= read_at(d) && read_at(d) < input[d];
        row = row * input[d] + read_at(d);
      }
      const auto how_many_before = [&](int64_t column) {
        return std::clamp<int64_t>((column - read_at(last) + stride - 1) / stride, 0, length);
      };
      const int64_t from = has_row ? how_many_before(0) : length;
      const int64_t to = has_row ? how_many_before(input[last]) : length;
      add(kPadding, from);
      if (to > from) add(row * input[last] + read_at(last) + from * stride, to - from);
      add(kPadding, length - to);
    }
  }
  return found;
}

Window window_attributes(const Node& node, const Shape& x, const Shape& kernel) {
  const size_t rank = kernel.size();
  require(rank > 0 && x.size() == rank + 2, "a kernel of shape ", show(kernel),
          " does not fit an input of shape ", show(x));
  Window w{{x.begin() + 2, x.end()},
           kernel,
           {},
           node.get("strides", Ints(rank, 1)),
           node.get("dilations", Ints(rank, 1)),
           node.get("pads", Ints(2 * rank, 0))};
  require(w.strides.size() == rank && w.dilations.size() == rank && w.pads.size() == 2 * rank,
          "strides, dilations or pads do not fit ", rank, " spatial axes");
  constexpr int64_t kLargest = 1 << 30;  // So that the product of two cannot overflow.
  for (const Ints* list : {&w.kernel, &w.strides, &w.dilations, &w.pads}) {
    const auto [least, most] = std::ranges::minmax(*list);
    require(least >= (list == &w.pads ? 0 : 1) && most < kLargest, show(*list),
            " is not a possible kernel, stride, dilation or padding");
  }
  return w;
}

Window window_of(const Node& node, const Shape& x, const Shape& kernel) {
  Window w = window_attributes(node, x, kernel);
  const std::string automatic = node.get<std::string>("auto_pad", "NOTSET");
  const bool ceil = node.get<int64_t>("ceil_mode", 0) != 0 && automatic == "NOTSET";
  for (size_t d = 0; d < kernel.size(); ++d) {
    const int64_t span = (kernel[d] - 1) * w.dilations[d] + 1;
    const int64_t stride = w.strides[d];
    int64_t& before = w.pads[d];
    int64_t& after = w.pads[d + kernel.size()];
    if (automatic == "VALID") before = after = 0;
    if (automatic.starts_with("SAME")) {
      const int64_t steps = (w.input[d] + stride - 1) / stride - 1;
      const int64_t total = std::max<int64_t>(0, steps * stride + span - w.input[d]);
      before = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    }
    const int64_t room = w.input[d] + before + after - span + (ceil ? stride - 1 : 0);
    require(room >= 0, "the kernel ", show(kernel), " is larger than the padded input ",
            show(w.input));
    int64_t extent = room / stride + 1;
    // A window that would start in the padding at the end is dropped.
    if (ceil && (extent - 1) * stride >= w.input[d] + before) --extent;
    w.output.push_back(extent);
  }
  return w;
}

}  // namespace layerdiff
