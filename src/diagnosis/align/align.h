// The first stage: which recorded tensor is which, and in what format.
#pragma once

#include <vector>

#include "diagnosis/acquire/sample.h"
#include "diagnosis/align/input_faults.h"
#include "diagnosis/align/precision.h"

namespace layerdiff {

/// A sample under the names of the graph that the target ran.
///
/// A dump's layouts are not in it yet: only a layer's replay can show them, so the judging asks a
/// LayoutFinder as it goes.
struct AlignedSample {
  Taps taps;
  Precision precision;
  NameMap model_map;  ///< The part of the user's name map that pairs the two models.
  NameMap unaligned;  ///< Recorded tensors that were left out, each with the reason.
  std::vector<InputFault> input_faults;  ///< Of recorded inputs. `taps` has what the target saw.
  NameSet known_inputs;  ///< Those that the target surely ran on: it is live, or recorded them.
  Names notes;
};

/// Pairs the names, settles the formats unless `known` has, and compares the recorded inputs.
AlignedSample align(const Job& job, const Sample& sample, const Precision& known);

/// The same sample with taps read as the tensors that they hold. One whose tensor has a tap of its
/// own is left out.
AlignedSample with_renamed_taps(const Sample& sample, AlignedSample aligned, const NameMap& holds);

}  // namespace layerdiff
