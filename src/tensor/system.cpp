#include "tensor/system.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <thread>

#ifdef _WIN32
#include <windows.h>
#else
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace layerdiff::os {

int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::byte* allocate(size_t bytes) {
#ifdef __linux__
  // Huge pages take a 500th of the faults.
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes >= kHugePage) {
    void* memory = nullptr;
    if (posix_memalign(&memory, kHugePage, bytes) != 0) return nullptr;
    madvise(memory, bytes, MADV_HUGEPAGE);
    return static_cast<std::byte*>(memory);
  }
#endif
  return static_cast<std::byte*>(std::malloc(std::max<size_t>(bytes, 1)));
}

#ifdef _WIN32

int64_t process_id() { return GetCurrentProcessId(); }

size_t physical_memory() {
  MEMORYSTATUSEX status{.dwLength = sizeof(MEMORYSTATUSEX)};
  GlobalMemoryStatusEx(&status);
  return status.ullTotalPhys;
}

std::error_code flush_file(const std::filesystem::path& file) {
  const auto last_error = [] {
    return std::error_code(static_cast<int>(GetLastError()), std::system_category());
  };
  const HANDLE handle = CreateFileW(file.c_str(), GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE,
                                    nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (handle == INVALID_HANDLE_VALUE) return last_error();
  const std::error_code error = FlushFileBuffers(handle) != 0 ? std::error_code() : last_error();
  CloseHandle(handle);
  return error;
}

// NTFS keeps a journal of the names in a folder.
void flush_folder(const std::filesystem::path& /*folder*/) {}

#else

int64_t process_id() { return getpid(); }

size_t physical_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

std::error_code flush_file(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY);
  if (descriptor < 0) return {errno, std::generic_category()};
  const int error = fsync(descriptor) == 0 ? 0 : errno;
#ifdef __APPLE__
  // There, fsync leaves the data in the drive's cache. Network drives refuse to do more.
  fcntl(descriptor, F_FULLFSYNC);
#endif
  close(descriptor);
  return {error, std::generic_category()};
}

void flush_folder(const std::filesystem::path& folder) {
  [[maybe_unused]] const std::error_code refused = flush_file(folder);
}

#endif

}  // namespace layerdiff::os
