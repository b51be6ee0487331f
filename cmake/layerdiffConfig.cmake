include(CMakeFindDependencyMacro)
enable_language(C)  # FindHDF5 needs it.
find_dependency(HDF5 COMPONENTS C)
find_dependency(hwy)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/layerdiffTargets.cmake")
