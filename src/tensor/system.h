// Every call that the core makes to the operating system, for Linux, macOS and Windows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <system_error>

namespace layerdiff::os {

int64_t process_id();

/// The cores that this process may use. At least 1.
int usable_cores();

/// In bytes.
size_t physical_memory();

/// Uninitialised memory for `std::free`, or null. A large block is asked to lie in huge pages.
std::byte* allocate(size_t bytes);

/// Returns once the file is on the disk.
std::error_code flush_file(const std::filesystem::path& file);

/// The same for the names in a folder, where the file system offers that.
void flush_folder(const std::filesystem::path& folder);

}  // namespace layerdiff::os
