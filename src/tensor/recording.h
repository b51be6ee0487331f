#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tensor/tensor.h"

namespace layerdiff {

using Names = std::vector<std::string>;
using NameMap = std::map<std::string, std::string>;

/// The tensors of one run on one sample, read on demand so that they need not fit in memory.
class Recording {
 public:
  virtual ~Recording() = default;
  /// In the order in which they were recorded.
  [[nodiscard]] virtual Names names() const = 0;
  [[nodiscard]] virtual Tensor read(const std::string& name) const = 0;
};

class MemoryRecording : public Recording {
 public:
  void add(const std::string& name, Tensor tensor) {
    if (tensors_.insert_or_assign(name, std::move(tensor)).second) names_.push_back(name);
  }
  [[nodiscard]] Names names() const override { return names_; }
  [[nodiscard]] Tensor read(const std::string& name) const override { return tensors_.at(name); }

 private:
  Names names_;
  TensorMap tensors_;
};

}  // namespace layerdiff
