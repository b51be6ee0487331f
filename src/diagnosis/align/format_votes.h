// Reading a target's number format from its values.
#pragma once

#include "diagnosis/acquire/taps.h"
#include "runtime/interpreter.h"

namespace layerdiff {

struct FormatVotes {
  bool telling = false;             ///< False if every value would be the same in any format.
  const Format* storage = nullptr;  ///< A format narrower than declared, if the values show one.
  bool quantised = false;           ///< Most float taps lie on evenly spaced levels.
  NameMap unreadable;               ///< Taps that cannot be compared, each with the reason.
};

/// Whether nearly all of the values are numbers of this format.
bool lies_on(const Format& format, const Tensor& tensor);

/// For a run without a model: whether nothing shows a 16-bit format or quantisation.
bool is_in_full_precision(const Recording& recording);

/// Looks over the taps of a target that does not state its number format.
///
/// A tensor votes for the narrowest format on whose grid it lies, unless the reference's value lies
/// there too, as masks and small integers do.
FormatVotes vote_on_format(const Interpreter& interpreter, const Graph& graph, const Taps& taps);

}  // namespace layerdiff
