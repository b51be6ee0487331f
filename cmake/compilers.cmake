# The compilers that can build layerdiff, and the options that each needs.

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "layerdiff needs GCC or Clang, for their 128-bit integers. On Windows, set CC "
                      "and CXX to clang-cl and CMAKE_GENERATOR to Ninja; see docs/install.md.")
endif()

# clang-cl takes GCC's options after this prefix.
set(gnu "$<$<BOOL:${MSVC}>:/clang:>")

# The math flags let loops vectorise and change no value. Without contraction, all but the matrix
# products give the same bits on every CPU.
set(layerdiff_options -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi
                      -fno-math-errno -fno-trapping-math -ffp-contract=off)
list(TRANSFORM layerdiff_options PREPEND ${gnu})

if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # On Windows, GCC keeps AVX vectors on a stack that it does not align for them (its bug 54412).
  list(APPEND layerdiff_options -Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
endif()

if(MSVC)
  list(APPEND layerdiff_options /bigobj)
  # Microsoft's runtime cannot divide 128-bit integers. Clang's can.
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" /clang:--rtlib=compiler-rt /clang:-print-libgcc-file-name
                  OUTPUT_VARIABLE compiler_runtime OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  file(TO_CMAKE_PATH "${compiler_runtime}" compiler_runtime)
endif()
