// The little of HDF5's C interface that traces need, with ownership and errors made C++.
#pragma once

#include <hdf5.h>

#include <filesystem>
#include <mutex>
#include <string>
#include <utility>

#include "tensor/tensor.h"

namespace layerdiff::hdf5 {

inline constexpr const char* kFormat = "layerdiff-trace";
inline constexpr int64_t kVersion = 1;

/// HDF5 is not thread-safe in most builds. Hold this around every call; it also silences the
/// library's own printing.
std::unique_lock<std::recursive_mutex> lock();

/// Throws InputError with HDF5's reason if `status` is negative.
void check(int64_t status);

class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(id) { check(id); }
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

Handle type_of(DType type);
Handle string_type(size_t length);

/// A path as HDF5 takes it on every system.
std::string utf8(const std::filesystem::path& path);

/// A tensor's name as the name of a link, and back.
std::string escape(const std::string& name);
std::string unescape(const std::string& link);

uint64_t checksum(const Tensor& tensor);
uint64_t checksum(const std::string& content);

}  // namespace layerdiff::hdf5
