# Obtains a library that exists only on a local mirror, pinned to HASH.
cmake_minimum_required(VERSION 3.25)
project(fetcher LANGUAGES NONE)

# The only apt-get is one that the test puts into the build folder.
set(CMAKE_FIND_ROOT_PATH "${PROJECT_BINARY_DIR}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)

include(../sinter/cmake/package/obtain.cmake)
sinter_obtain(tiny 1.0 TARGET tiny::tiny HEADERS include DEBIAN tiny-dev GITHUB tiny.tar.gz SHA256 ${HASH})

get_target_property(folder tiny::tiny INTERFACE_INCLUDE_DIRECTORIES)
if(NOT EXISTS "${folder}/tiny.h")
  message(FATAL_ERROR "There is no tiny.h in ${folder}")
endif()
