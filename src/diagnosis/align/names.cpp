#include "diagnosis/align/names.h"

#include <algorithm>
#include <cctype>

#include "graph/cut.h"

namespace layerdiff {
namespace {

/// Sources disagree on whether a run of other characters becomes one underscore or several.
NameSet sanitised_forms(const std::string& name) {
  // In UTF-8.
  constexpr unsigned char kFirstBeyondAscii = 0x80;
  constexpr unsigned char kFirstLeadingByte = 0xC0;
  std::string each;
  std::string collapsed;
  bool in_run = false;
  for (const unsigned char c : name) {
    const bool kept = c < kFirstBeyondAscii && (std::isalnum(c) != 0 || c == '_');
    const bool continues_a_character = c >= kFirstBeyondAscii && c < kFirstLeadingByte;
    if (!continues_a_character) each += kept ? static_cast<char>(c) : '_';
    if (kept || !in_run) collapsed += kept ? static_cast<char>(c) : '_';
    in_run = !kept;
  }
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) == 0)
    return {each, collapsed};
  return {each, "_" + each, "_" + collapsed};
}

}  // namespace

NameMatch match_names(const Names& names, const Names& recorded, NameMap map) {
  const NameSet known(names.begin(), names.end());
  const NameSet present(recorded.begin(), recorded.end());
  const auto backwards = [&](const auto& entry) {
    return !present.contains(entry.first) && known.contains(entry.first) &&
           present.contains(entry.second);
  };
  if (std::ranges::all_of(map, backwards)) {
    NameMap turned;
    for (const auto& [name, other] : map) {
      require(turned.emplace(other, name).second, "the name map gives '", other,
              "' to two tensors");
    }
    map = turned;
  }
  NameMatch match;
  for (const auto& [from, to] : map) {
    require(present.contains(from), "the name map lists '", from,
            "', which the target did not record; its keys are the target's names");
    require(known.contains(to), "the name map sends '", from, "' to '", to,
            "', which is not a tensor of the model");
    require(match.recorded_by_name.emplace(to, from).second, "the name map sends two tensors to '",
            to, "'");
  }
  Names rest;
  for (const std::string& name : recorded) {
    if (map.contains(name)) continue;
    if (!known.contains(name) || !match.recorded_by_name.emplace(name, name).second)
      rest.push_back(name);
  }
  if (rest.empty()) return match;

  std::map<std::string, Names> by_form;
  for (const std::string& name : known) {
    NameSet forms = sanitised_forms(name);
    // As a file's path, or as its name.
    if (name.starts_with('/')) forms.insert(name.substr(1));
    std::string flat = name;
    std::ranges::replace(flat, '/', '_');
    forms.insert(flat);
    for (const std::string& form : forms) by_form[form].push_back(name);
  }
  for (const std::string& name : rest) {
    const Names& candidates = by_form[name];
    if (candidates.empty()) {
      match.unaligned[name] = "no tensor has this name";
    } else if (candidates.size() > 1) {
      match.unaligned[name] = text("it could be '", candidates[0], "' or '", candidates[1], "'");
    } else if (!match.recorded_by_name.emplace(candidates[0], name).second) {
      match.unaligned[name] = text("'", candidates[0], "' was recorded under another name too");
    }
  }
  return match;
}

}  // namespace layerdiff
