# The libraries that the tests need, in one folder that can be carried to a machine with no network.
#
# With SINTER_GATHER, configuring fills the folder SINTER_DEPENDENCIES: sinter_obtain puts there whatever it is asked
# for. Any other build finds them there.

option(SINTER_GATHER "Download the libraries that this build needs into SINTER_DEPENDENCIES" OFF)
sinter_setting(SINTER_DEPENDENCIES build/dependencies "The folder of libraries that the preset `gather` fills")
cmake_path(ABSOLUTE_PATH SINTER_DEPENDENCIES BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" NORMALIZE)

# Builds never download DLPack, so it does not pass through sinter_obtain.
function(_sinter_gather_dlpack prefix)
  if(EXISTS "${prefix}/include/dlpack/dlpack.h")
    return()
  endif()
  sinter_find_missing(missing LIBRARIES sinter::dlpack)
  set(headers "${SINTER_DLPACK_INCLUDE_DIR}")
  if(missing)
    set(download "${PROJECT_BINARY_DIR}/dlpack")
    _sinter_fetch_archive(dmlc/dlpack/archive/refs/tags/v1.1.tar.gz
      2e3b94b55825c240cc58e6721e15b449978cbae21a2a4caa23058b0157ee2fb3 "${download}" fetched)
    if(NOT fetched)
      message(WARNING "sinter: DLPack is not gathered, so its tests will be skipped: ${missing}")
      return()
    endif()
    file(GLOB headers LIST_DIRECTORIES TRUE "${download}/source/*/include")
  endif()
  file(COPY "${headers}/dlpack/dlpack.h" DESTINATION "${prefix}/include/dlpack" FOLLOW_SYMLINK_CHAIN)
endfunction()

if(SINTER_GATHER)
  message(STATUS "sinter: gathering libraries in ${SINTER_DEPENDENCIES}")
  _sinter_gather_dlpack("${SINTER_DEPENDENCIES}/dlpack")
else()
  list(APPEND CMAKE_PREFIX_PATH "${SINTER_DEPENDENCIES}/dlpack")
endif()
