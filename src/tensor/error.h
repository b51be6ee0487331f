#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace layerdiff {

/// The user's model, inputs, files or options are wrong. The message names the cause.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The model is valid, but the reference cannot compute this node.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The target refused, crashed or hung. The message ends with its last output.
struct TargetError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  stream.precision(4);
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) throw InputError(text(message...));
}

}  // namespace layerdiff
