// A kernel that fails on numbers which it should never have seen is not where the harm begins.
#pragma once

#include "diagnosis/attribute/evidence.h"
#include "diagnosis/attribute/findings.h"

namespace layerdiff {

/// If the first faulty layer reads values that an overflow has blown up, blames that overflow too.
/// It need not harm the outputs of an exact run. `earlier` is what the other searches found.
Findings blame_ruinous_overflow(const Evidence& evidence, const Findings& earlier);

}  // namespace layerdiff
