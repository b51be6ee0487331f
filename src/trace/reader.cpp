#include <map>
#include <utility>

#include "tensor/error.h"
#include "trace/hdf5.h"
#include "trace/trace.h"

namespace layerdiff {

using hdf5::check;
using hdf5::Handle;

struct TraceReader::File {
  std::string path;
  Handle handle;

  template <class Step>
  [[nodiscard]] auto attempt(Step step) const {
    const auto held = hdf5::lock();
    try {
      return step();
    } catch (const InputError& error) {
      throw InputError(text("cannot read the trace ", path, ": ", error.what()));
    }
  }
};

namespace {

Handle open_attribute(hid_t object, const char* name) {
  Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  require(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))) == 1, "attribute '", name,
          "' is not a single value");
  return attribute;
}

/// HDF5 keeps these in a heap without a checksum, where damage can crash it. So the writer adds
/// numbers that say the same, and those are read if they are there.
std::string read_string(hid_t object, const char* name) {
  char* characters = nullptr;
  check(H5Aread(open_attribute(object, name), hdf5::string_type(H5T_VARIABLE),
                static_cast<void*>(&characters)));
  std::string value = characters != nullptr ? characters : "";
  H5free_memory(characters);
  return value;
}

uint64_t read_number(hid_t object, const char* name) {
  uint64_t value = 0;
  check(H5Aread(open_attribute(object, name), H5T_NATIVE_UINT64, &value));
  return value;
}

/// A trace is data from a stranger: it may not lead us to other files, or to filter plug-ins.
Handle open_object(hid_t parent, const std::string& link) {
  H5L_info_t info;
  check(H5Lget_info(parent, link.c_str(), &info, H5P_DEFAULT));
  require(info.type == H5L_TYPE_HARD, "'", link, "' is a link to somewhere else");
  Handle object(H5Oopen(parent, link.c_str(), H5P_DEFAULT));
  if (H5Iget_type(object) == H5I_DATASET) {
    const Handle storage(H5Dget_create_plist(object));
    require(H5Pget_layout(storage) == H5D_CONTIGUOUS && H5Pget_external_count(storage) == 0, "'",
            link, "' is not stored as plain contiguous data");
  }
  return object;
}

/// An invalid handle if some part of the path is missing.
Handle open_path(hid_t parent, const std::string& path) {
  const size_t slash = path.find('/');
  const std::string head = path.substr(0, slash);
  const htri_t exists = H5Lexists(parent, head.c_str(), H5P_DEFAULT);
  check(exists);
  if (exists == 0) return {};
  Handle object = open_object(parent, head);
  return slash == std::string::npos ? std::move(object) : open_path(object, path.substr(slash + 1));
}

class Group : public Recording {
 public:
  Group(std::shared_ptr<TraceReader::File> file, Handle group)
      : file_(std::move(file)), group_(std::move(group)) {}

  [[nodiscard]] Names names() const override {
    return file_->attempt([&] {
      // HDF5 could sort them, but 1.10 crashes doing so in a damaged file.
      using Links = std::multimap<int64_t, std::string>;
      Links links;
      const auto collect = [](hid_t, const char* link, const H5L_info_t* info,
                              void* out) -> herr_t {
        static_cast<Links*>(out)->emplace(info->corder_valid ? info->corder : 0, link);
        return 0;
      };
      check(H5Literate(group_, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &links));
      Names names;
      for (const auto& [order, link] : links) names.push_back(hdf5::unescape(link));
      return names;
    });
  }

  [[nodiscard]] Tensor read(const std::string& name) const override {
    return file_->attempt([&] {
      try {
        return read_dataset(name);
      } catch (const InputError& error) {
        throw InputError(text("tensor '", name, "': ", error.what()));
      }
    });
  }

 private:
  [[nodiscard]] Tensor read_dataset(const std::string& name) const {
    const Handle dataset = open_object(group_, hdf5::escape(name));
    const Handle space(H5Dget_space(dataset));
    const int rank = H5Sget_simple_extent_ndims(space);
    check(rank);
    std::vector<hsize_t> extents(rank);
    check(H5Sget_simple_extent_dims(space, extents.data(), nullptr));
    const DType type =
        H5Aexists(dataset, "onnx_type") > 0
            ? dtype_from_onnx(static_cast<int64_t>(read_number(dataset, "onnx_type")))
            : dtype_named(read_string(dataset, "dtype"));
    Tensor tensor(type, {extents.begin(), extents.end()});
    check(H5Dread(dataset, hdf5::type_of(tensor.type()), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                  tensor.data()));
    require(hdf5::checksum(tensor) == read_number(dataset, "xxh3"),
            "it does not match its checksum; the file is damaged, so copy or capture it again");
    return tensor;
  }

  std::shared_ptr<TraceReader::File> file_;
  Handle group_;
};

}  // namespace

TraceReader::TraceReader(const std::filesystem::path& path) : file_(std::make_shared<File>()) {
  file_->path = hdf5::utf8(path);
  file_->handle = file_->attempt([&] {
    Handle file;
    try {
      file = Handle(H5Fopen(file_->path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
    } catch (const InputError& error) {
      throw InputError(
          text("it is not a whole HDF5 file (", error.what(), "); copy or capture it again"));
    }
    require(H5Aexists(file, hdf5::kFormat) > 0 ||
                (H5Aexists(file, "format") > 0 && read_string(file, "format") == hdf5::kFormat),
            "it is HDF5, but not a layerdiff trace; make one with `layerdiff capture`");
    const uint64_t version = read_number(file, "version");
    require(version <= hdf5::kVersion, "it has format version ", version,
            " and this release reads up to ", hdf5::kVersion, "; upgrade layerdiff");
    return file;
  });
}

int64_t TraceReader::samples() const {
  return file_->attempt([&] {
    H5G_info_t info;
    check(H5Gget_info(open_object(file_->handle, "samples"), &info));
    return static_cast<int64_t>(info.nlinks);
  });
}

std::shared_ptr<Recording> TraceReader::group(const std::string& group) const {
  Handle handle = file_->attempt([&] { return open_path(file_->handle, group); });
  return handle < 0 ? nullptr : std::make_shared<Group>(file_, std::move(handle));
}

std::string TraceReader::read_text(const std::string& name) const {
  return file_->attempt([&] {
    const Handle dataset = open_path(file_->handle, name);
    if (dataset < 0) return std::string();
    require(H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset))) == 1, "'", name,
            "' is not a single string");
    std::string content(H5Tget_size(Handle(H5Dget_type(dataset))), '\0');
    check(H5Dread(dataset, hdf5::string_type(content.size()), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                  content.data()));
    content.erase(content.find_last_not_of('\0') + 1);
    require(
        H5Aexists(dataset, "xxh3") == 0 || hdf5::checksum(content) == read_number(dataset, "xxh3"),
        "'", name,
        "' does not match its checksum; the file is damaged, so copy or capture it again");
    return content;
  });
}

}  // namespace layerdiff
