// Traces: one HDF5 file of tensors per run. docs/formats.md gives the layout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "tensor/recording.h"

namespace layerdiff {

/// Writes beside `path`, and moves the file there only in commit(), so that a trace appears whole
/// or not at all.
class TraceWriter {
 public:
  explicit TraceWriter(std::filesystem::path path);
  ~TraceWriter();

  /// `group` is a path in the file, such as "samples/0/taps".
  void write(const std::string& group, const std::string& name, const Tensor& tensor);
  void write_text(const std::string& name, const std::string& content);
  /// Makes a group that may stay empty.
  void add_group(const std::string& group);
  /// A scratch file that will not outlive the process need not be `durable`.
  void commit(bool durable = true);
  /// Removes the unfinished file. Destruction does so too.
  void discard() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class TraceReader {
 public:
  explicit TraceReader(const std::filesystem::path& path);

  [[nodiscard]] int64_t samples() const;
  /// Null if there is no such group. Reading verifies each tensor's checksum.
  [[nodiscard]] std::shared_ptr<Recording> group(const std::string& group) const;
  /// Empty if there is no such text.
  [[nodiscard]] std::string read_text(const std::string& name) const;

  struct File;

 private:
  std::shared_ptr<File> file_;
};

}  // namespace layerdiff
