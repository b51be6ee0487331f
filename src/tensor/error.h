#pragma once

#include <functional>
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

/// The user's time limit has run out. What was being computed says nothing, either way.
struct OutOfTime : std::runtime_error {
  OutOfTime() : std::runtime_error("the time limit ran out") {}
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  stream.precision(4);
  (stream << ... << parts);
  return stream.str();
}

/// The name of each item, with `separator` between them.
template <class Items, class NameOf = std::identity>
std::string list_of(const Items& items, const char* separator, NameOf name_of = {}) {
  std::string list;
  for (const auto& item : items)
    list.append(list.empty() ? "" : separator).append(std::invoke(name_of, item));
  return list;
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) throw InputError(text(message...));
}

}  // namespace layerdiff
