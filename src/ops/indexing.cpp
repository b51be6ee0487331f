// Operators that move elements to or from places that a tensor of indices names.

#include <algorithm>

#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/layout.h"

namespace layerdiff {
namespace {

int64_t resolve_index(int64_t index, int64_t extent) {
  require(-extent <= index && index < extent, "index ", index, " is out of range for an axis of ",
          extent);
  return index < 0 ? index + extent : index;
}

/// If the target could have had other indices, it could have had any of the elements.
Values following(const Value& indices, const Value& result) {
  return {is_uncertain(indices) ? unbounded(result) : result};
}

/// Rows of `x`, seen as a matrix with rows of `length`.
Value rows_of(const Value& x, int64_t length, const Ints& rows, const Shape& shape) {
  return moved(x, [&](const Tensor& t) {
    if (length == 0) return Tensor(t.type(), shape);
    return taken(t.reshaped({t.size() / length, length}), 0, rows).reshaped(shape);
  });
}

Values gather(const Call& c) {
  const int64_t axis = resolve_axis(c.integer("axis", 0), c[0].rank());
  Ints indices = c[1].data.ints();
  for (int64_t& index : indices) index = resolve_index(index, c[0].dim(axis));
  Shape shape = c[0].shape();
  shape.insert(shape.erase(shape.begin() + axis), c[1].shape().begin(), c[1].shape().end());
  return following(
      c[1], moved(c[0], [&](const Tensor& t) { return taken(t, axis, indices).reshaped(shape); }));
}

/// The offsets in the data that GatherElements and ScatterElements address.
Ints element_offsets(const Call& c) {
  const int64_t axis = resolve_axis(c.integer("axis", 0), c[0].rank());
  require(c[1].rank() == c[0].rank(), "data and indices differ in rank");
  const Ints strides = strides_of(c[0].shape());
  Ints offsets = c[1].data.ints();
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    Ints index = unravel(i, c[1].shape());
    index[axis] = std::exchange(offsets[i], 0);
    for (int64_t k = 0; k < c[0].rank(); ++k)
      offsets[i] += resolve_index(index[k], c[0].dim(k)) * strides[k];
  }
  return offsets;
}

struct Slices {
  Ints rows;
  int64_t length;
  Shape shape;  ///< Of all the slices together.
};

/// The slices of the data that GatherND and ScatterND address.
Slices nd_slices(const Call& c) {
  const int64_t batch = c.integer("batch_dims", 0);
  const int64_t depth = c[1].dim(-1);
  require(batch >= 0 && batch < c[1].rank() && depth > 0 && batch + depth <= c[0].rank(),
          "the indices do not fit the data's rank");
  const Ints indices = c[1].data.ints();
  const int64_t per_batch = count_of(c[1].shape(), batch, c[1].rank() - 1);
  Slices slices{Ints(indices.size() / depth),
                count_of(c[0].shape(), batch + depth, c[0].rank()),
                {c[1].shape().begin(), c[1].shape().end() - 1}};
  for (int64_t i = 0; i < std::ssize(slices.rows); ++i) {
    int64_t& row = slices.rows[i] = i / per_batch;
    for (int64_t k = 0; k < depth; ++k) {
      row = row * c[0].dim(batch + k) + resolve_index(indices[i * depth + k], c[0].dim(batch + k));
    }
  }
  slices.shape.insert(slices.shape.end(), c[0].shape().begin() + batch + depth, c[0].shape().end());
  return slices;
}

Values gather_slices(const Call& c, const Slices& slices) {
  return following(c[1], rows_of(c[0], slices.length, slices.rows, slices.shape));
}

/// A gather from the data and the updates laid end to end.
Value with_rows(const Call& c, const Value& x, int64_t length, const Ints& rows,
                const Value& updates) {
  Ints sources = iota(x.data.size() / length);
  for (int64_t i = 0; i < std::ssize(rows); ++i) sources[rows[i]] = std::ssize(sources) + i;
  const Value both =
      c.op("Concat", {reshaped(x, {x.data.size()}), reshaped(updates, {updates.data.size()})},
           {{"axis", int64_t{0}}});
  return rows_of(both, length, sources, x.shape());
}

Values scatter_slices(const Call& c, const Slices& slices) {
  require(c[2].shape() == slices.shape, "updates have shape ", show(c[2].shape()), ", not ",
          show(slices.shape));
  if (c[0].data.size() == 0) return {c[0]};
  const std::string reduction = c.word("reduction", "none");
  if (reduction == "none")
    return following(c[1], with_rows(c, c[0], slices.length, slices.rows, c[2]));
  // The first update of each row goes in at once, then the second of each, and so on.
  std::vector<Ints> rounds;
  std::map<int64_t, size_t> updates;
  for (int64_t i = 0; i < std::ssize(slices.rows); ++i) {
    const size_t round = updates[slices.rows[i]]++;
    rounds.resize(std::max(rounds.size(), round + 1));
    rounds[round].push_back(i);
  }
  static const NameMap kOps{{"add", "Add"}, {"mul", "Mul"}, {"max", "Max"}, {"min", "Min"}};
  if (!kOps.contains(reduction))
    throw Unsupported(text("scattering with the reduction ", reduction));
  Value result = c[0];
  for (const Ints& round : rounds) {
    Ints rows;
    for (const int64_t i : round) rows.push_back(slices.rows[i]);
    const Shape shape{std::ssize(rows), slices.length};
    const Value reduced = c.op(kOps.at(reduction), {rows_of(result, slices.length, rows, shape),
                                                    rows_of(c[2], slices.length, round, shape)});
    result = with_rows(c, result, slices.length, rows, reduced);
  }
  return following(c[1], result);
}

Values trilu(const Call& c) {
  const int64_t rows = c[0].dim(-2);
  const int64_t columns = c[0].dim(-1);
  const double k = c.has(1) ? c[1].data.at(0) : 0;
  const bool upper = c.integer("upper", 1) != 0;
  Tensor keep(DType::boolean, {rows, columns});
  for (int64_t i = 0; i < keep.size(); ++i) {
    const int64_t diagonal = i % columns - i / columns;
    keep.data<bool>()[i] =
        upper ? static_cast<double>(diagonal) >= k : static_cast<double>(diagonal) <= k;
  }
  return {c.op("Where", {c.arithmetic.exact(keep), c[0], c.constant(0, c[0])})};
}

}  // namespace

void add_indexing(Registry& ops) {
  ops["Gather"] = gather;
  ops["GatherElements"] = [](const Call& c) {
    return gather_slices(c, {element_offsets(c), 1, c[1].shape()});
  };
  ops["GatherND"] = [](const Call& c) { return gather_slices(c, nd_slices(c)); };
  ops["Scatter"] = ops["ScatterElements"] = [](const Call& c) {
    return scatter_slices(c, {element_offsets(c), 1, c[1].shape()});
  };
  ops["ScatterND"] = [](const Call& c) { return scatter_slices(c, nd_slices(c)); };
  ops["Trilu"] = trilu;
}

}  // namespace layerdiff
