cmake_minimum_required(VERSION 3.21)
project(layerdiff LANGUAGES C CXX)

if(SKBUILD)
  option(LAYERDIFF_PYTHON "Build the Python extension" ON)
  option(LAYERDIFF_TESTS "Build the core's tests" OFF)
else()
  option(LAYERDIFF_PYTHON "Build the Python extension" OFF)
  option(LAYERDIFF_TESTS "Build the core's tests" ${PROJECT_IS_TOP_LEVEL})
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(WIN32)
  add_compile_definitions(NOMINMAX)  # Or windows.h defines min and max.
endif()

include(cmake/compilers.cmake)
include(cmake/dependencies.cmake)
add_compile_options(${layerdiff_options})  # From here on, so not for the libraries.

option(LAYERDIFF_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(LAYERDIFF_SANITIZE)
  # GCC 12 reports a use after scope when an exception unwinds the temporaries of a ?: expression.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-sanitize-address-use-after-scope -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp comparators/*.cpp)
list(FILTER sources EXCLUDE REGEX "gemm_eigen")
add_library(layerdiff STATIC ${sources})
add_library(layerdiff::layerdiff ALIAS layerdiff)
target_compile_features(layerdiff PUBLIC cxx_std_20)
target_include_directories(layerdiff PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src;${PROJECT_SOURCE_DIR}>" $<INSTALL_INTERFACE:include/layerdiff>)
target_link_libraries(layerdiff PRIVATE HDF5::HDF5 hwy::hwy Threads::Threads ${compiler_runtime}
                      $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:Eigen3::Eigen>
                      $<BUILD_INTERFACE:xxHash::headers>)

# One copy of the Eigen kernels for an instruction set. Always optimised, so that no inline
# function of the standard library is left behind with instructions that a CPU may lack.
function(add_gemm isa)
  add_library(gemm_${isa} OBJECT src/ops/gemm_eigen.cpp)
  target_include_directories(gemm_${isa} PRIVATE src)
  target_compile_definitions(gemm_${isa} PRIVATE LAYERDIFF_ISA=${isa} Eigen=Eigen_${isa} NDEBUG)
  target_compile_options(gemm_${isa} PRIVATE $<$<NOT:$<BOOL:${LAYERDIFF_SANITIZE}>>:${gnu}-O3> ${ARGN})
  target_link_libraries(gemm_${isa} PRIVATE Eigen3::Eigen)
  target_sources(layerdiff PRIVATE $<TARGET_OBJECTS:gemm_${isa}>)
endfunction()

# Parsing these is a third of the time that most files take to compile.
set(common_headers <algorithm> <array> <cmath> <functional> <map> <memory> <numeric> <optional> <set>
                   <span> <sstream> <string> <variant> <vector>)
target_precompile_headers(layerdiff PRIVATE ${common_headers})

# The sanitised build spends its time on the standard library's templates, anew in each file. So it
# compiles each folder as one file, in which the private names of its files must differ.
option(LAYERDIFF_BY_FOLDER "Compile each folder of the core as one file" ${LAYERDIFF_SANITIZE})
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LAYERDIFF_BY_FOLDER} UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
compile_by_folder(layerdiff ${sources})

# Highway compiles each of these once for each instruction set. Those left out are rare, or have no
# fixed width, or are newer than AVX3 and add nothing that the loops use. Those have lower bits.
set(simd_sources ${sources})
list(FILTER simd_sources INCLUDE REGEX "_simd[.]cpp$")
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=((HWY_AVX3-1)|HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

add_gemm(portable)
if(NOT LAYERDIFF_SANITIZE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_gemm(avx2 -mavx2 -mfma)
  # GCC 12 warns of its own AVX-512 intrinsics.
  add_gemm(avx512 -mavx512f -mavx512dq -mfma $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  target_compile_definitions(layerdiff PRIVATE LAYERDIFF_WIDE_PRODUCTS)
endif()

install(TARGETS layerdiff EXPORT layerdiffTargets ARCHIVE DESTINATION lib COMPONENT core)
install(DIRECTORY src/ comparators DESTINATION include/layerdiff COMPONENT core FILES_MATCHING PATTERN "*.h")
install(EXPORT layerdiffTargets NAMESPACE layerdiff:: DESTINATION lib/cmake/layerdiff COMPONENT core)
configure_file(cmake/layerdiffConfig.cmake.in layerdiffConfig.cmake @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/layerdiffConfig.cmake" DESTINATION lib/cmake/layerdiff COMPONENT core)

if(LAYERDIFF_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB bindings CONFIGURE_DEPENDS python/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${bindings})
  target_link_libraries(_core PRIVATE layerdiff)
  target_compile_options(_core PRIVATE $<$<CONFIG:Release>:${gnu}-O1>)  # No numerics here, and it builds much sooner.
  set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core DESTINATION layerdiff COMPONENT python)
  string(FIND "${HDF5_INCLUDE_DIRS}" "$ENV{CONDA_PREFIX}/" conda_position)
  if(DEFINED ENV{CONDA_PREFIX} AND conda_position EQUAL 0)
    # A conda environment keeps its libraries, and the dozen that its HDF5 needs, in one folder.
    set_target_properties(_core PROPERTIES INSTALL_RPATH "$ENV{CONDA_PREFIX}/lib")
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # An RPATH, unlike a RUNPATH, also serves HDF5's own dependencies.
    set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
    target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
    install(CODE "set(extension \"$<TARGET_FILE:_core>\")" COMPONENT python)
    install(SCRIPT cmake/carry_libraries.cmake COMPONENT python)
  endif()
endif()

if(LAYERDIFF_TESTS)
  enable_testing()
  file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/core/*.cpp)
  add_executable(core_tests ${tests})
  target_include_directories(core_tests PRIVATE tests/core)
  target_precompile_headers(core_tests PRIVATE ${common_headers} <gtest/gtest.h>)
  target_compile_options(core_tests PRIVATE ${gnu}-O0)  # They build much sooner, and run in seconds anyway.
  target_link_libraries(core_tests PRIVATE layerdiff GTest::gtest_main)
  add_test(NAME core COMMAND core_tests)
endif()
