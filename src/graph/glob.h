#pragma once

#include <string_view>

namespace layerdiff {

/// Whether the whole name fits a pattern of the shell's kind, with `*`, `?`, `[a-z]` and `[!a-z]`.
/// Both are UTF-8. Slashes and backslashes are ordinary characters, on every system.
bool fits_glob(std::string_view pattern, std::string_view name);

}  // namespace layerdiff
