#include "diagnosis/result/baseline.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "diagnosis/attribute/finding.h"
#include "diagnosis/result/counterparts.h"
#include "tensor/error.h"
#include "tensor/format.h"

namespace layerdiff {
namespace {

using Json = nlohmann::ordered_json;

bool ran_out_of_time(const Json& doubts) {
  return std::ranges::any_of(doubts, [](const Json& doubt) {
    return doubt.get<std::string>().starts_with(OutOfTime().what());
  });
}

/// Twice the squared error: what has changed is as large as all that was there. Other kernels for
/// the same model move an output by less, as docs/ci.md measures.
constexpr double kClearlyWorseDb = 3;
/// Above this, only fp32 rounds. The order of its sums, and so the machine, then moves the error by
/// any factor, up to that from none to some.
constexpr double kOnlyRoundingDb = 80;
/// How many times as many NaNs, infinities or mistakes in a task are clearly more. Chosen, like
/// twice the error.
constexpr double kClearlyMore = 2;

/// What a redacted result has in place of a file's name.
constexpr const char* kRedacted = "redacted";

/// Null if the key is absent, as it may be in a result of an earlier release.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  return object.is_object() && object.contains(key) ? object[key] : kNull;
}

double number(const Json& value) {
  if (value == "Infinity") return kInfinity;
  if (value == "-Infinity") return -kInfinity;
  return value == "NaN" ? kNaN : value.get<double>();
}

std::string words(const Json& value) {
  if (value.is_null()) return "none";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

double sqnr(const Json& scores) {
  const double decibels = number(scores.at("sqnr_db"));
  return std::isnan(decibels) ? -kInfinity : decibels;
}

std::string in_words(double decibels) {
  if (std::isinf(decibels)) return decibels > 0 ? "exact" : "NaN, Inf or no signal";
  return text(std::round(decibels * 10) / 10, " dB");
}

bool clearly_falls(const Json& from, const Json& to) {
  return sqnr(to) < std::min(sqnr(from), kOnlyRoundingDb) - kClearlyWorseDb;
}

/// How far a task's score is from that of a perfect target.
double shortfall(const Json& task) {
  const double score = number(task.at("score"));
  return task.at("higher_is_better") == true ? 1 - score : score;
}

/// -1 for a kind of a later release.
int gravity(const Json& kind) {
  for (int rank = 0; rank <= static_cast<int>(FindingKind::input); ++rank) {
    if (kind == name_of(static_cast<FindingKind>(rank))) return rank;
  }
  return -1;
}

bool is_left_open(const Json& layer) {
  const Json& status = layer.at("status");
  return (status == "unchecked" || status == "inherited") && layer.at("ignored") != true;
}

bool is_measured(const Json& output) { return !member(output, "total").empty(); }

/// One result, with its parts by their tensors.
class Side {
 public:
  explicit Side(const std::string& json) : data_(Json::parse(json)) {
    for (const char* list : {"layers", "findings", "remarks"}) {
      const Json& entries = member(data_, list);
      for (size_t i = 0; i < entries.size(); ++i)
        positions_[{list, entries.at(i).at("tensor")}] = i;
    }
  }

  const Json& operator[](const char* key) const { return member(data_, key); }
  [[nodiscard]] const Json& fact(const char* key) const {
    return member(data_.at("environment"), key);
  }
  [[nodiscard]] int64_t samples() const { return data_.at("coverage").at("samples"); }

  /// Null if there is none.
  [[nodiscard]] const Json* find(const char* list, const std::string& tensor) const {
    const auto found = positions_.find({list, tensor});
    return found == positions_.end() ? nullptr : &data_.at(list).at(found->second);
  }

  [[nodiscard]] std::vector<ListedLayer> listed() const {
    std::vector<ListedLayer> layers;
    for (const Json& layer : data_.at("layers"))
      layers.push_back({layer.at("name"), layer.at("tensor"), layer.at("op")});
    return layers;
  }

 private:
  Json data_;
  std::map<std::pair<std::string, std::string>, size_t> positions_;
};

class Comparing {
 public:
  Comparing(const Side& before, const Side& now)
      : before_(before),
        now_(now),
        is_same_model_(before.fact("model_sha256").is_string() &&
                       before.fact("model_sha256") == now.fact("model_sha256")),
        is_cut_short_(now.samples() == 0 || !now["target_output"].is_null() ||
                      ran_out_of_time(now["doubts"])),
        earlier_(counterparts(before.listed(), now.listed())) {
    for (const auto& [tensor, old] : earlier_) later_[old] = tensor;
    for (const char* list : {"new", "worse", "doubts", "mended", "known", "new_remarks", "notes"})
      found_[list] = Json::array();
  }

  Json run() {
    findings();
    outputs();
    task();
    coverage();
    circumstances();
    const bool failed = !found_["new"].empty() || !found_["worse"].empty();
    found_["verdict"] = found_["doubts"].empty() ? "passed" : "inconclusive";
    if (failed) found_["verdict"] = "failed";
    return found_;
  }

 private:
  void add(const char* list, const Json& name, const Json& tensor, const std::string& what) {
    found_[list].push_back({{"name", name}, {"tensor", tensor}, {"text", what}});
  }

  void note(const std::string& what) { found_["notes"].push_back(what); }

  /// The entry of `list` on the other side that stands for the same tensor as `entry`.
  [[nodiscard]] const Json* across(const Side& other, const char* list, const Json& entry) const {
    const std::string tensor = entry.at("tensor");
    if (is_same_model_ || member(entry, "kind") == "input") return other.find(list, tensor);
    const NameMap& pairs = &other == &before_ ? earlier_ : later_;
    return pairs.contains(tensor) ? other.find(list, pairs.at(tensor)) : nullptr;
  }

  static std::string described(const Json& finding) {
    const Json& cause = finding.at("cause");
    std::string what = words(finding.at("kind"));
    if (cause.at("confirmed") == true) what += ", " + words(cause.at("id"));
    std::ranges::replace(what, '_', ' ');
    return what;
  }

  /// Graver than the old one, or shown to be another fault. The causes of a loss of precision are
  /// shares of one error, and the largest may change.
  static bool supersedes(const Json& finding, const Json& old) {
    const Json& kind = finding.at("kind");
    if (kind != old.at("kind")) return gravity(kind) < 0 || gravity(kind) > gravity(old.at("kind"));
    const Json& cause = finding.at("cause");
    const Json& old_cause = old.at("cause");
    return kind != "precision" && cause.at("confirmed") == true &&
           old_cause.at("confirmed") == true && cause.at("id") != old_cause.at("id");
  }

  /// Only the few largest losses of precision are findings. So one can rise into that list through
  /// noise, or because a larger one was mended, while its layer loses what it did before.
  [[nodiscard]] bool only_rose_in_rank(const Json& finding) const {
    const auto is_loss = [](const Json& x) { return x.at("kind") == "precision"; };
    const bool had_losses =
        before_["spread"] == true || std::ranges::any_of(before_["findings"], is_loss);
    if (!is_loss(finding) || !had_losses) return false;
    const Json* old = across(before_, "layers", finding);
    const Json* layer = now_.find("layers", finding.at("tensor"));
    if (old == nullptr || layer == nullptr || old->at("status") != "ok") return false;
    return !old->at("own").empty() && !layer->at("own").empty() &&
           sqnr(layer->at("own")) >= sqnr(old->at("own")) - kClearlyWorseDb;
  }

  void findings() {
    for (const Json& finding : now_["findings"]) {
      const Json* old = across(before_, "findings", finding);
      std::string what = described(finding);
      bool is_new = true;
      if (old != nullptr) {
        is_new = supersedes(finding, *old);
        if (is_new) what += text("; it was ", described(*old));
        if (old->at("layer") != finding.at("layer"))
          what += text("; was ", words(old->at("layer")));
      } else if (only_rose_in_rank(finding)) {
        is_new = false;
        what += "; no finding before, but it lost as much";
      }
      add(is_new ? "new" : "known", finding.at("layer"), finding.at("tensor"), what);
    }
    for (const Json& old : before_["findings"]) {
      if (!is_cut_short_ && across(now_, "findings", old) == nullptr) no_longer_found(old);
    }
    for (const Json& remark : now_["remarks"]) {
      if (across(before_, "remarks", remark) == nullptr &&
          across(before_, "findings", remark) == nullptr)
        add("new_remarks", remark.at("layer"), remark.at("tensor"), words(remark.at("op")));
    }
  }

  void no_longer_found(const Json& old) {
    const Json* layer = across(now_, "layers", old);
    if (layer == nullptr && old.at("kind") != "input") {
      note(text("the baseline's finding at ", words(old.at("layer")), " has no layer in this run"));
    } else if (layer == nullptr) {
      add("mended", old.at("layer"), old.at("tensor"), described(old));
    } else if (!is_left_open(*layer) && layer->at("ignored") != true) {
      add("mended", layer->at("name"), layer->at("tensor"), described(old));
    }
  }

  void outputs() {
    const Json& olds = before_["outputs"];
    const Json& news = now_["outputs"];
    const auto named = [](const Json& outputs, const Json& like) -> const Json* {
      const auto found = std::ranges::find_if(
          outputs, [&](const Json& output) { return output.at("name") == like.at("name"); });
      return found == outputs.end() ? nullptr : &*found;
    };
    // An export that names its outputs by counting keeps their order.
    const bool are_renamed =
        !is_same_model_ && olds.size() == news.size() &&
        std::ranges::any_of(news, [&](const Json& x) { return named(olds, x) == nullptr; });
    for (size_t i = 0; i < news.size(); ++i) {
      const Json* old = are_renamed ? &olds.at(i) : named(olds, news.at(i));
      output(old != nullptr ? *old : Json::object(), news.at(i));
    }
    for (const Json& old : olds) {
      if (are_renamed || is_cut_short_ || named(news, old) != nullptr) continue;
      if (is_same_model_) {
        note(text("the baseline's output ", words(old.at("name")), " was not chosen for this run"));
      } else {
        add("worse", old.at("name"), nullptr, "the output is missing");
      }
    }
  }

  /// In each sample, on average.
  static double non_finite(const Json& output, const Side& side) {
    const Json& total = output.at("total");
    const double count = number(total.at("nan_count")) + number(total.at("inf_count"));
    return count / static_cast<double>(std::max<int64_t>(side.samples(), 1));
  }

  /// `old` is empty if the baseline lacks the output.
  void output(const Json& old, const Json& current) {
    const auto say = [&](const char* list, const std::string& what) {
      add(list, current.at("name"), nullptr, what);
    };
    const bool misses = current.at("within_budget") == false;
    if (!is_measured(current)) {
      if (is_cut_short_) return;
      if (is_measured(old)) say("worse", "the output is missing");
      if (old.empty()) say("doubts", "the output could not be compared");
      return;
    }
    const Json& total = current.at("total");
    if (!is_measured(old)) {
      if (misses) say("worse", "the output misses its budget, and the baseline lacks it");
      return;
    }
    const std::string change =
        text("from ", in_words(sqnr(old.at("total"))), " to ", in_words(sqnr(total)));
    const bool missed = old.at("within_budget") == false;
    const bool is_broken = sqnr(total) == -kInfinity;
    const Json& shapes = member(current, "shapes");
    // Only a task's budget lets an output have another length, and then the task's score speaks.
    if (!shapes.is_null() && !misses) return;
    if (!shapes.is_null() && shapes != member(old, "shapes")) {
      say("worse", text("the output has the shape ", shapes.at("target").dump(), " for ",
                        shapes.at("reference").dump()));
    } else if (is_broken && non_finite(current, now_) > kClearlyMore * non_finite(old, before_)) {
      say("worse", "the output gained NaN or Inf");
    } else if (misses && !missed) {
      say("worse", text("the output now misses its budget, ", change));
    } else if (clearly_falls(old.at("total"), total)) {
      say("worse", text("the output fell ", change));
    } else if (is_cut_short_) {
      return;
    } else if (missed && !misses) {
      say("mended", text("the output now meets its budget, ", change));
    } else if (clearly_falls(total, old.at("total"))) {
      say("mended", text("the output rose ", change));
    } else if (is_broken) {
      say("known", "the output is broken, so a further loss in it cannot show");
    } else if (misses) {
      say("known", text("the output misses its budget, as it did before: ", change));
    }
  }

  void task() {
    const Json& current = now_["task"];
    if (current.is_null()) {
      if (!before_["task"].is_null() && !is_cut_short_)
        note(text("the baseline's task, ", words(before_["task"].at("name")), ", was not scored"));
      return;
    }
    const bool is_same = member(before_["task"], "metric") == current.at("metric");
    const Json old = is_same ? before_["task"] : Json();
    std::string change = text(words(current.at("metric")), " is ", number(current.at("score")));
    if (is_same) change += text(", and was ", number(old.at("score")));
    const bool misses = current.at("within_budget") == false;
    const bool missed = member(old, "within_budget") == false;
    if (misses && !missed) {
      add("worse", current.at("name"), nullptr, text("it now misses its budget: ", change));
    } else if (misses && shortfall(current) > kClearlyMore * shortfall(old)) {
      add("worse", current.at("name"), nullptr, text("it is far over its budget: ", change));
    } else if (missed && current.at("within_budget") == true && !is_cut_short_) {
      add("mended", current.at("name"), nullptr, text("it now meets its budget: ", change));
    } else {
      note(change);
    }
  }

  /// A baseline can accept a layer that is not checked. It cannot accept a doubt, which is about
  /// the whole run.
  void coverage() {
    for (const Json& doubt : now_["doubts"]) add("doubts", nullptr, nullptr, words(doubt));
    if (now_["doubts"].empty() && std::ranges::none_of(now_["outputs"], is_measured))
      add("doubts", nullptr, nullptr, "no output was compared");
    const Json& layers = now_["layers"];
    const bool checks_some = !std::ranges::all_of(layers, is_left_open);
    for (const Json& layer : layers) {
      if (!is_left_open(layer)) continue;
      const Json* old = across(before_, "layers", layer);
      const bool is_known = checks_some && old != nullptr && is_left_open(*old) &&
                            layer.at("nodes").size() <= old->at("nodes").size();
      add(is_known ? "known" : "doubts", layer.at("name"), layer.at("tensor"), "not checked");
    }
  }

  void circumstances() {
    const auto differs = [&](const char* what, const Json& old, const Json& current) {
      if (old != current && old != kRedacted)
        note(text("the baseline's ", what, " was ", words(old), ", not ", words(current)));
    };
    if (!is_same_model_)
      note(text("the baseline is of another model file, ", words(before_.fact("model"))));
    differs("target", before_.fact("target"), now_.fact("target"));
    differs("target model", before_.fact("target_model"), now_.fact("target_model"));
    differs("reference", before_.fact("reference"), now_.fact("reference"));
    if (is_cut_short_) return;
    differs("budget", before_["budget"], now_["budget"]);
    differs("number of samples", before_.samples(), now_.samples());
    const Json& old_inputs = before_.fact("inputs_sha256");
    if (!old_inputs.is_null() && old_inputs != now_.fact("inputs_sha256"))
      note("the baseline ran on other inputs, which can change any figure");
  }

  const Side& before_;
  const Side& now_;
  bool is_same_model_;
  bool is_cut_short_;  ///< The target failed or the time ran out, so what is absent was not looked
                       ///< at.
  NameMap earlier_;    ///< From a tensor of this run to the baseline's.
  NameMap later_;      ///< The other way.
  Json found_{{"verdict", nullptr}};
};

}  // namespace

std::string compare_with_baseline(const std::string& baseline, const std::string& result) {
  try {
    const Side before(baseline);
    const Side now(result);
    return Comparing(before, now).run().dump();
  } catch (const Json::exception& error) {
    throw InputError(text("the baseline is damaged: ", error.what()));
  }
}

}  // namespace layerdiff
