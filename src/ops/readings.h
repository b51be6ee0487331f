// Where ONNX's specification allows a second reading of an operator.
#pragma once

namespace layerdiff {

/// No model has this attribute. If it is 1, the node's allowance covers the second reading too.
inline constexpr const char* kEitherReading = "layerdiff.either_reading";

}  // namespace layerdiff
