#include "comparators/threshold.h"

#include <cmath>
#include <sstream>

#include "tensor/error.h"

namespace layerdiff {
namespace {

std::string malformed(const std::string& condition) {
  return text("cannot read the condition '", condition,
              "': write a metric, >= or <=, and a number, in quotes, such as 'cosine>=0.99'");
}

}  // namespace

std::string Threshold::metric_of(const std::string& condition) {
  const size_t sign = condition.find_first_of("<>");
  std::string metric = condition.substr(0, sign);
  std::erase(metric, ' ');
  require(sign != std::string::npos && !metric.empty(), malformed(condition));
  return metric;
}

Threshold::Threshold(const std::string& condition, const Comparators& comparators)
    : Threshold(condition, comparators.named(metric_of(condition)).higher_is_better) {}

Threshold::Threshold(const std::string& condition, bool higher_is_better)
    : condition_(condition), metric_(metric_of(condition)) {
  std::erase(condition_, ' ');
  const size_t sign = metric_.size();
  at_least_ = condition_[sign] == '>';
  or_equal_ = condition_[sign + 1] == '=';
  std::istringstream number(condition_.substr(sign + (or_equal_ ? 2 : 1)));
  number.imbue(std::locale::classic());
  require(number >> bound_ && number.eof(), malformed(condition));
  require(higher_is_better == at_least_, "the condition '", condition,
          "' would pass the worst values of ", metric_, ": use ", at_least_ ? "<=" : ">=");
}

bool Threshold::met_by(const Comparison& comparison, const Comparators& comparators) const {
  return !comparison.statistics.incomparable() && met_by(comparators.score(metric_, comparison));
}

bool Threshold::met_by(double score) const {
  if (score == bound_) return or_equal_;
  return at_least_ ? score > bound_ : score < bound_;
}

}  // namespace layerdiff
