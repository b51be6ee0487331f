# The C++ libraries. Each is taken from the system if it is there. Otherwise a pinned release is
# downloaded, checked against its SHA-256, and built as a part of layerdiff. See docs/install.md.
#
# Either way it is linked by the same name, such as hwy::hwy.

option(LAYERDIFF_SYSTEM_LIBRARIES "Use the C++ libraries that are installed, where there are any" ON)
set(LAYERDIFF_ARCHIVES "$ENV{LAYERDIFF_ARCHIVES}" CACHE PATH
    "A folder with the archives of the pinned libraries, for a build without the internet")

if(LAYERDIFF_SYSTEM_LIBRARIES)
  find_package(Eigen3 QUIET NO_MODULE)
  find_package(HDF5 1.10.2 QUIET COMPONENTS C)
  find_package(hwy 1.0 QUIET)
  find_package(nlohmann_json 3.9 QUIET)
  find_path(XXHASH_INCLUDE_DIR xxhash.h)
  if(LAYERDIFF_TESTS)
    find_package(GTest QUIET)
  endif()
endif()
find_package(Threads REQUIRED)

include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)  # Unpacked files get the time of unpacking.
endif()

# Unpacks a release, and sets `source` and `binary` to its folders.
function(fetch name archive url sha256)
  if(LAYERDIFF_ARCHIVES AND EXISTS "${LAYERDIFF_ARCHIVES}/${archive}")
    set(url "${LAYERDIFF_ARCHIVES}/${archive}")
  endif()
  string(TOUPPER ${name} upper_name)
  if(FETCHCONTENT_SOURCE_DIR_${upper_name})
    set(url "${FETCHCONTENT_SOURCE_DIR_${upper_name}}")
  endif()
  message(STATUS "Taking ${name} from ${url}")
  # No release has this SOURCE_SUBDIR, so CMake only unpacks.
  FetchContent_Declare(${name} URL "${url}" URL_HASH SHA256=${sha256} SOURCE_SUBDIR unpack-only)
  FetchContent_MakeAvailable(${name})
  set(source "${${name}_SOURCE_DIR}" PARENT_SCOPE)
  set(binary "${${name}_BINARY_DIR}" PARENT_SCOPE)
endfunction()

function(add_headers target folder)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE "${folder}")
endfunction()

# Adds the release that was just unpacked. Each argument sets one of its options, as NAME=VALUE.
function(add_fetched_project)
  set(CMAKE_POLICY_DEFAULT_CMP0063 NEW)  # It obeys our hidden visibility,
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # and these variables, in option()
  set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)  # and in set(CACHE).
  foreach(setting BUILD_SHARED_LIBS=OFF BUILD_TESTING=OFF ${ARGN})
    string(REPLACE "=" ";" name_and_value ${setting})
    set(${name_and_value})
  endforeach()
  add_subdirectory("${source}" "${binary}" EXCLUDE_FROM_ALL)
endfunction()

# Makes a library that is built here look like an installed one, whose headers give no warnings.
# The C++ package carries it.
function(adopt library alias)
  get_target_property(folders ${library} INTERFACE_INCLUDE_DIRECTORIES)
  target_include_directories(${library} SYSTEM INTERFACE "$<BUILD_INTERFACE:${folders}>")
  if(NOT TARGET ${alias})
    add_library(${alias} ALIAS ${library})
  endif()
  set_property(TARGET ${library} PROPERTY PUBLIC_HEADER)
  install(TARGETS ${library} EXPORT layerdiffTargets ARCHIVE DESTINATION lib/layerdiff COMPONENT core)
endfunction()

if(NOT Eigen3_FOUND)
  fetch(eigen eigen-3.4.0.tar.bz2
        https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.bz2
        b4c198460eba6f28d34894e3a5710998818515104d6e74e5cc331ce31e46e626)
  add_headers(Eigen3::Eigen "${source}")
endif()

if(NOT nlohmann_json_FOUND)
  fetch(json json-3.11.3.tar.gz
        https://github.com/nlohmann/json/archive/refs/tags/v3.11.3.tar.gz
        0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
  add_headers(nlohmann_json::nlohmann_json "${source}/include")
endif()

if(LAYERDIFF_SYSTEM_LIBRARIES AND XXHASH_INCLUDE_DIR)
  add_headers(xxHash::headers "${XXHASH_INCLUDE_DIR}")
else()
  fetch(xxhash xxHash-0.8.3.tar.gz
        https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz
        aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
  add_headers(xxHash::headers "${source}")
endif()

if(NOT hwy_FOUND)
  fetch(highway highway-1.3.0.tar.gz
        https://github.com/google/highway/archive/refs/tags/1.3.0.tar.gz
        07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2)
  add_fetched_project(HWY_ENABLE_CONTRIB=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_INSTALL=OFF
                      HWY_ENABLE_TESTS=OFF)
  adopt(hwy hwy::hwy)
endif()

if(NOT HDF5_FOUND)
  fetch(hdf5 hdf5-1.14.6.tar.gz
        https://github.com/HDFGroup/hdf5/releases/download/hdf5_1.14.6/hdf5-1.14.6.tar.gz
        e4defbac30f50d64e1556374aa49e574417c9e72c6b1de7a4ff88c4b1bea6e9b)
  # Only the C library, without compressors: a trace is never compressed.
  add_fetched_project(HDF5_EXTERNALLY_CONFIGURED=ON HDF5_DISABLE_COMPILER_WARNINGS=ON
                      HDF5_ENABLE_SZIP_SUPPORT=OFF HDF5_ENABLE_Z_LIB_SUPPORT=OFF
                      HDF5_ENABLE_NONSTANDARD_FEATURE_FLOAT16=OFF HDF5_ENABLE_EMBEDDED_LIBINFO=OFF
                      HDF5_BUILD_EXAMPLES=OFF HDF5_BUILD_HL_LIB=OFF HDF5_BUILD_TOOLS=OFF
                      HDF5_BUILD_UTILS=OFF)
  target_include_directories(hdf5-static INTERFACE
    "$<BUILD_INTERFACE:${source}/src;${source}/src/H5FDsubfiling;${binary}/src>")
  adopt(hdf5-static HDF5::HDF5)
endif()

if(LAYERDIFF_TESTS AND NOT GTest_FOUND)
  fetch(googletest googletest-1.12.1.tar.gz
        https://github.com/google/googletest/archive/refs/tags/release-1.12.1.tar.gz
        81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2)
  add_fetched_project(BUILD_GMOCK=OFF INSTALL_GTEST=OFF gtest_force_shared_crt=ON)
endif()
