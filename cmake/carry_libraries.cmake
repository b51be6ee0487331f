# Run while a wheel is put together: copies HDF5, its compressors, Highway and their licences beside
# `extension`, so that the wheel outlives the system's packages.
file(GET_RUNTIME_DEPENDENCIES MODULES "${extension}" RESOLVED_DEPENDENCIES_VAR libraries
     PRE_INCLUDE_REGEXES "^lib(hdf5|sz|aec|hwy)" PRE_EXCLUDE_REGEXES ".*")
set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/layerdiff/lib")
file(MAKE_DIRECTORY "${folder}")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE "${library}" "${folder}/${name}")  # A wheel cannot hold a symbolic link.
endforeach()

file(GLOB licences /usr/share/doc/libhdf5-dev/copyright /usr/share/doc/libaec0/copyright
     /usr/share/doc/libhwy1*/copyright /usr/share/licenses/highway/*
     /usr/share/licenses/hdf5/* /usr/share/licenses/libaec/*)
foreach(licence IN LISTS licences)
  string(REGEX REPLACE ".*/([^/]+)/([^/]+)$" "\\1.\\2" name "${licence}")
  file(COPY_FILE "${licence}" "${folder}/${name}")
endforeach()
