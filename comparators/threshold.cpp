#include "comparators/threshold.h"

#include <cmath>
#include <sstream>

#include "tensor/error.h"

namespace layerdiff {

Threshold::Threshold(const std::string& condition, const Comparators& comparators)
    : condition_(condition) {
  std::erase(condition_, ' ');
  const size_t sign = condition_.find_first_of("<>");
  const std::string malformed =
      text("cannot read the condition '", condition,
           "': write a metric, >= or <=, and a number, in quotes, such as 'cosine>=0.99'");
  require(sign != std::string::npos && sign > 0, malformed);
  metric_ = condition_.substr(0, sign);
  at_least_ = condition_[sign] == '>';
  or_equal_ = condition_[sign + 1] == '=';
  std::istringstream number(condition_.substr(sign + (or_equal_ ? 2 : 1)));
  number.imbue(std::locale::classic());
  require(number >> bound_ && number.eof(), malformed);
  require(comparators.named(metric_).higher_is_better == at_least_, "the condition '", condition,
          "' would pass the worst values of ", metric_, ": use ", at_least_ ? "<=" : ">=");
}

bool Threshold::met_by(const Comparison& comparison, const Comparators& comparators) const {
  if (comparison.statistics.incomparable()) return false;
  const double score = comparators.score(metric_, comparison);
  if (score == bound_) return or_equal_;
  return at_least_ ? score > bound_ : score < bound_;
}

}  // namespace layerdiff
