// Sequences of tensors, and optional values.

#include <algorithm>

#include "ops/movement.h"
#include "ops/registry.h"

namespace layerdiff {
namespace {

const Values& items_of(const Call& c) {
  require(c[0].items != nullptr, "the input is not a sequence");
  return *c[0].items;
}

/// Input `i` as a position from 0 to `last`, or `fallback` if it is omitted.
int64_t position(const Call& c, size_t i, int64_t fallback, int64_t last) {
  require(!c.has(i) || c[i].data.size() == 1, "the position must be one number");
  const int64_t given = c.has(i) ? c[i].data.ints()[0] : fallback;
  const int64_t at = given < 0 ? given + std::ssize(items_of(c)) : given;
  require(at >= 0 && at <= last, "position ", given, " is outside a sequence of ",
          items_of(c).size());
  return at;
}

Values insert(const Call& c) {
  Values items = items_of(c);
  items.insert(items.begin() + position(c, 2, std::ssize(items), std::ssize(items)), c[1]);
  return {sequence_of(items)};
}

Values erase(const Call& c) {
  Values items = items_of(c);
  items.erase(items.begin() + position(c, 1, -1, std::ssize(items) - 1));
  return {sequence_of(items)};
}

Values split_to_sequence(const Call& c) {
  const int64_t axis = resolve_axis(c.integer("axis", 0), c[0].rank());
  const int64_t extent = c[0].dim(axis);
  Ints sizes = c.has(1) ? c[1].data.ints() : Ints{1};
  if (!c.has(1) || c[1].rank() == 0) {
    const int64_t size = sizes[0];
    require(size > 0, "cannot split into parts of ", size);
    sizes.assign(extent / size, size);
    if (extent % size != 0) sizes.push_back(extent % size);
  }
  Values items;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    require(size >= 0 && size <= extent - begin, "the parts ", show(sizes),
            " do not fit an axis of ", extent);
    items.push_back(sliced(c[0], axis, begin, begin + size));
    begin += size;
    if (!c.has(1) && c.integer("keepdims", 1) == 0)
      items.back() = c.op("Squeeze", {items.back(), c.constant({axis})});
  }
  return {sequence_of(items)};
}

Values join(const Call& c) {
  const int64_t axis = c.node.get<int64_t>("axis");
  require(!items_of(c).empty(), "the sequence is empty");
  return {c.integer("new_axis", 0) != 0 ? stacked(items_of(c), axis)
                                        : c.op("Concat", items_of(c), {{"axis", axis}})};
}

}  // namespace

void add_sequences(Registry& ops) {
  ops["SequenceEmpty"] = [](const Call&) -> Values { return {sequence_of({})}; };
  ops["SequenceConstruct"] = [](const Call& c) -> Values { return {sequence_of(c.inputs)}; };
  ops["SequenceInsert"] = insert;
  ops["SequenceErase"] = erase;
  ops["SequenceAt"] = [](const Call& c) -> Values {
    return {items_of(c)[position(c, 1, 0, std::ssize(items_of(c)) - 1)]};
  };
  ops["SequenceLength"] = [](const Call& c) -> Values {
    return {reshaped(c.constant({std::ssize(items_of(c))}), {})};
  };
  ops["SplitToSequence"] = split_to_sequence;
  ops["ConcatFromSequence"] = join;
  ops["OptionalGetElement"] = [](const Call& c) -> Values { return {c[0]}; };
  ops["OptionalHasElement"] = [](const Call& c) -> Values {
    return {c.arithmetic.exact(Tensor::scalar(DType::boolean, c.has(0) ? 1 : 0))};
  };
}

}  // namespace layerdiff
