#include "graph/glob.h"

#include <cwctype>
#include <optional>
#include <string>

namespace layerdiff {
namespace {

/// Removes the first character of a text that is not empty, and returns its bytes. Characters sort
/// as their bytes do.
std::string_view take_character(std::string_view& rest) {
  const auto continues_a_character = [](unsigned char byte) { return byte >> 6 == 0b10; };
  size_t length = 1;
  while (length < rest.size() && continues_a_character(rest[length])) ++length;
  const std::string_view character = rest.substr(0, length);
  rest.remove_prefix(length);
  return character;
}

/// Removes one member of a set: a class such as `[:digit:]`, a range or a single character.
/// Returns whether it holds `character`.
bool take_member(std::string_view& rest, std::string_view character) {
  if (rest.starts_with("[:") && rest.find(":]", 2) != std::string_view::npos) {
    const size_t end = rest.find(":]", 2);
    const std::wctype_t kind = std::wctype(std::string(rest.substr(2, end - 2)).c_str());
    rest.remove_prefix(end + 2);
    return character.size() == 1 &&
           std::iswctype(static_cast<unsigned char>(character[0]), kind) != 0;
  }
  const std::string_view low = take_character(rest);
  const bool is_range = rest.size() > 1 && rest[0] == '-' && rest[1] != ']';
  if (!is_range) return character == low;
  rest.remove_prefix(1);
  const std::string_view high = take_character(rest);
  return low <= character && character <= high;
}

/// Removes the set that follows a `[`, and returns whether it holds `character`. If no `]` ends the
/// set, nothing is removed or returned.
std::optional<bool> take_set(std::string_view& pattern, std::string_view character) {
  std::string_view rest = pattern;
  const bool negated = rest.starts_with('!') || rest.starts_with('^');
  if (negated) rest.remove_prefix(1);
  bool holds = false;
  while (!rest.empty()) {  // A `]` that comes first is a member.
    holds |= take_member(rest, character);
    if (rest.starts_with(']')) {
      pattern = rest.substr(1);
      return holds != negated;
    }
  }
  return std::nullopt;
}

/// Removes the part of the pattern that stands for one character, and returns whether this is one.
bool take_one(std::string_view& pattern, std::string_view character) {
  const std::string_view first = take_character(pattern);
  if (first == "[") return take_set(pattern, character).value_or(character == first);
  return first == "?" || first == character;
}

}  // namespace

bool fits_glob(std::string_view pattern, std::string_view name) {
  // After a mismatch, the last star takes one more character and the rest is tried again.
  std::optional<std::string_view> pattern_after_star;
  std::string_view name_after_star;
  while (!name.empty()) {
    if (pattern.starts_with('*')) {
      pattern.remove_prefix(1);
      pattern_after_star = pattern;
      name_after_star = name;
    } else if (pattern.empty() || !take_one(pattern, take_character(name))) {
      if (!pattern_after_star) return false;
      take_character(name_after_star);
      pattern = *pattern_after_star;
      name = name_after_star;
    }
  }
  return pattern.find_first_not_of('*') == std::string_view::npos;
}

}  // namespace layerdiff
