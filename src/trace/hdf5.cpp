#include "trace/hdf5.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "tensor/error.h"

namespace layerdiff::hdf5 {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<std::pair<char, std::string_view>, 3> kEscapes{
    {{'%', "%25"}, {'/', "%2F"}, {'\0', "%00"}}};

Handle copy(hid_t type) { return Handle(H5Tcopy(type)); }

Handle float16_type(size_t exponent_bits) {
  const size_t fraction_bits = 15 - exponent_bits;
  Handle type = copy(H5T_IEEE_F32LE);
  check(H5Tset_fields(type, 15, fraction_bits, exponent_bits, 0, fraction_bits));
  check(H5Tset_size(type, 2));
  check(H5Tset_ebias(type, (size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

/// The enumeration that h5py reads as bool.
Handle bool_type() {
  Handle type(H5Tenum_create(H5T_STD_I8LE));
  for (const int8_t value : {int8_t{0}, int8_t{1}}) {
    check(H5Tenum_insert(type, value == 0 ? "FALSE" : "TRUE", &value));
  }
  return type;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static std::recursive_mutex mutex;
  std::unique_lock held(mutex);
  // HDF5's exit handler crashes on a file that failed to close, as on a full disk.
  [[maybe_unused]] static const herr_t once = H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return held;
}

void check(int64_t status) {
  if (status >= 0) return;
  std::string reason = "HDF5 failed";
  const auto innermost = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, innermost, &reason);
  constexpr std::string_view kSystem = "error message = '";
  if (const size_t at = reason.find(kSystem); at != std::string::npos) {
    reason.erase(0, at + kSystem.size());
    reason.erase(std::min(reason.find('\''), reason.size()));
  }
  throw InputError(reason);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const auto held = lock();
  H5Idec_ref(id_);
}

Handle type_of(DType type) {
  switch (type) {
    case DType::float64: return copy(H5T_IEEE_F64LE);
    case DType::float32: return copy(H5T_IEEE_F32LE);
    case DType::float16: return float16_type(5);
    case DType::bfloat16: return float16_type(8);
    case DType::boolean: return bool_type();
    case DType::int8: return copy(H5T_STD_I8LE);
    case DType::int16: return copy(H5T_STD_I16LE);
    case DType::int32: return copy(H5T_STD_I32LE);
    case DType::int64: return copy(H5T_STD_I64LE);
    case DType::uint16: return copy(H5T_STD_U16LE);
    case DType::uint32: return copy(H5T_STD_U32LE);
    case DType::uint64: return copy(H5T_STD_U64LE);
    default: return copy(H5T_STD_U8LE);
  }
}

Handle string_type(size_t length) {
  Handle type = copy(H5T_C_S1);
  check(H5Tset_size(type, std::max<size_t>(length, 1)));
  check(H5Tset_strpad(type, H5T_STR_NULLPAD));
  check(H5Tset_cset(type, H5T_CSET_UTF8));
  return type;
}

std::string utf8(const std::filesystem::path& path) {
  const std::u8string characters = path.u8string();
  return {characters.begin(), characters.end()};
}

std::string escape(const std::string& name) {
  if (name.empty()) return "%";
  if (name == ".") return "%2E";
  std::string link;
  for (const char c : name) {
    const auto found = std::ranges::find(kEscapes, c, [](const auto& e) { return e.first; });
    link += found == kEscapes.end() ? std::string_view(&c, 1) : found->second;
  }
  return link;
}

std::string unescape(const std::string& link) {
  if (link == "%") return "";
  if (link == "%2E") return ".";
  std::string name;
  for (std::string_view rest = link; !rest.empty();) {
    const auto found =
        std::ranges::find_if(kEscapes, [&](const auto& e) { return rest.starts_with(e.second); });
    name += found == kEscapes.end() ? rest.front() : found->first;
    rest.remove_prefix(found == kEscapes.end() ? 1 : found->second.size());
  }
  return name;
}

uint64_t checksum(const std::string& content) {
  return XXH3_64bits(content.data(), content.size());
}
uint64_t checksum(const Tensor& tensor) { return XXH3_64bits(tensor.data(), tensor.byte_size()); }

}  // namespace layerdiff::hdf5
