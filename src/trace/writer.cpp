#include <map>
#include <random>

#include "tensor/error.h"
#include "tensor/system.h"
#include "trace/hdf5.h"
#include "trace/trace.h"

namespace layerdiff {
namespace {

namespace fs = std::filesystem;
using hdf5::check;
using hdf5::Handle;

void write_attribute(hid_t object, const char* name, hid_t type, const void* value) {
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, type, value));
}

void write_attribute(hid_t object, const char* name, const std::string& value) {
  const char* characters = value.c_str();
  write_attribute(object, name, hdf5::string_type(H5T_VARIABLE), static_cast<void*>(&characters));
}

Handle write_dataset(hid_t group, const std::string& link, hid_t type, const Shape& shape,
                     const void* data) {
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  const Handle space(
      shape.empty() ? H5Screate(H5S_SCALAR)
                    : H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
  const Handle naming(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_char_encoding(naming, H5T_CSET_UTF8));
  Handle dataset(H5Dcreate2(group, link.c_str(), type, space, naming, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
  return dataset;
}

}  // namespace

struct TraceWriter::State {
  fs::path path;
  fs::path partial;
  Handle file;
  std::map<std::string, Handle> groups;

  hid_t group(const std::string& name) {
    if (const auto found = groups.find(name); found != groups.end()) return found->second;
    constexpr size_t kMostOpen = 16;  // An open group holds memory.
    if (groups.size() >= kMostOpen) groups.clear();
    const size_t slash = name.rfind('/');
    if (slash != std::string::npos) group(name.substr(0, slash));
    if (H5Lexists(file, name.c_str(), H5P_DEFAULT) > 0)
      return groups[name] = Handle(H5Gopen2(file, name.c_str(), H5P_DEFAULT));
    const Handle ordered(H5Pcreate(H5P_GROUP_CREATE));
    check(H5Pset_link_creation_order(ordered, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    return groups[name] = Handle(H5Gcreate2(file, name.c_str(), H5P_DEFAULT, ordered, H5P_DEFAULT));
  }

  template <class Step>
  void attempt(Step step) {
    const auto held = hdf5::lock();
    try {
      step();
    } catch (const InputError& error) {
      throw InputError(text("cannot write the trace ", hdf5::utf8(path), ": ", error.what()));
    }
  }
};

TraceWriter::TraceWriter(fs::path path) : state_(std::make_unique<State>()) {
  State& s = *state_;
  s.path = std::move(path);
  s.partial = s.path.parent_path() / text(".layerdiff-", std::random_device()(), ".partial");
  try {
    s.attempt([&] {
      // The object headers of HDF5 1.8 carry checksums; the default ones do not.
      const Handle access(H5Pcreate(H5P_FILE_ACCESS));
      check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
      s.file = Handle(H5Fcreate(hdf5::utf8(s.partial).c_str(), H5F_ACC_EXCL, H5P_DEFAULT, access));
      write_attribute(s.file, "format", hdf5::kFormat);
      write_attribute(s.file, hdf5::kFormat, H5T_NATIVE_INT64, &hdf5::kVersion);
      write_attribute(s.file, "version", H5T_NATIVE_INT64, &hdf5::kVersion);
      s.group("samples");
    });
  } catch (...) {
    discard();
    throw;
  }
}

TraceWriter::~TraceWriter() { discard(); }

void TraceWriter::discard() noexcept {
  state_->groups.clear();
  state_->file = Handle();
  std::error_code ignored;
  fs::remove(state_->partial, ignored);
}

void TraceWriter::add_group(const std::string& group) {
  state_->attempt([&] { state_->group(group); });
}

void TraceWriter::write(const std::string& group, const std::string& name, const Tensor& tensor) {
  state_->attempt([&] {
    const Handle dataset =
        write_dataset(state_->group(group), hdf5::escape(name), hdf5::type_of(tensor.type()),
                      tensor.shape(), tensor.data());
    const uint64_t checksum = hdf5::checksum(tensor);
    const auto type = static_cast<int64_t>(tensor.type());
    write_attribute(dataset, "onnx_type", H5T_NATIVE_INT64, &type);
    write_attribute(dataset, "name", name);
    write_attribute(dataset, "dtype", std::string(name_of(tensor.type())));
    write_attribute(dataset, "xxh3", H5T_NATIVE_UINT64, &checksum);
  });
}

void TraceWriter::write_text(const std::string& name, const std::string& content) {
  state_->attempt([&] {
    const Handle dataset =
        write_dataset(state_->file, name, hdf5::string_type(content.size()), {}, content.c_str());
    const uint64_t checksum = hdf5::checksum(content);
    write_attribute(dataset, "xxh3", H5T_NATIVE_UINT64, &checksum);
  });
}

void TraceWriter::commit(bool durable) {
  State& s = *state_;
  s.attempt([&] {
    s.groups.clear();
    check(H5Fclose(s.file.release()));
    std::error_code failure;
    if (durable) failure = os::flush_file(s.partial);
    if (!failure) fs::rename(s.partial, s.path, failure);
    require(!failure, failure.message());
    if (durable) os::flush_folder(fs::absolute(s.path).parent_path());
  });
}

}  // namespace layerdiff
