# Run while a wheel is put together: copies the system's HDF5, its compressors and Highway beside
# `extension`, so that the wheel outlives the system's packages. Their licences are in licences/.
file(GET_RUNTIME_DEPENDENCIES MODULES "${extension}" RESOLVED_DEPENDENCIES_VAR libraries
     PRE_INCLUDE_REGEXES "^lib(hdf5|sz|aec|hwy)" PRE_EXCLUDE_REGEXES ".*")
set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/layerdiff/lib")
file(MAKE_DIRECTORY "${folder}")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE "${library}" "${folder}/${name}")  # A wheel cannot hold a symbolic link.
endforeach()
