// Choosing the few nodes that must stay in higher precision.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "tuning/trial.h"

namespace layerdiff {

/// Positions among the nodes that could be promoted.
using Promoted = std::set<size_t>;
using Runner = std::function<Trial(const Promoted&, size_t sample)>;

/// A small set with which `measured` meets the budget on all samples, or nothing if not even all
/// nodes do.
///
/// `measured` runs the target and is called seldom. `predicted` runs the reference: it ranks the
/// nodes by impact, and proposes and trims the set. Both are asked some questions again, and should
/// remember their answers.
std::optional<Promoted> choose_promoted(size_t nodes, size_t samples, const Runner& predicted,
                                        const Runner& measured);

/// The same for nodes that only get more bits. What the raised nodes still lose may leave the
/// target no margin, so the reference's proposal stands if the target meets the budget with it.
std::optional<Promoted> choose_raised(size_t nodes, size_t samples, const Runner& predicted,
                                      const Runner& measured);

/// The `count` nodes that do most harm to one sample, the worst first.
std::vector<size_t> most_harmful(size_t nodes, size_t count, size_t sample,
                                 const Runner& predicted);

}  // namespace layerdiff
