# The target gpu-report. It compiles nothing in this build folder: report.py configures and builds in folders of its
# own, so that a failure there goes into the report, and counts against its deadline.

include("${CMAKE_CURRENT_LIST_DIR}/settings.cmake")
sinter_setting(SINTER_REPORT_SECONDS 465 "The time after which the GPU report starts nothing more, and ends")

find_package(Python3 3.10 COMPONENTS Interpreter QUIET)
if(NOT Python3_FOUND)
  message(FATAL_ERROR "sinter: the GPU report needs Python 3.10 or later. Put it on the PATH, or set Python3_ROOT_DIR.")
endif()

# The environment reaches those builds by itself, and what was given with -D is passed on as their initial cache.
get_cmake_property(names CACHE_VARIABLES)
list(FILTER names INCLUDE REGEX
  "^(CMAKE_(BUILD_TYPE|PREFIX_PATH|IGNORE_.*|DISABLE_FIND_.*|CXX_.*|CUDA_.*)|SINTER_.*|_sinter_env.*|.*_ROOT)$")
list(FILTER names EXCLUDE REGEX "^(CMAKE_ROOT|SINTER_(BUILD_.*|GPU_REPORT|REPORT_SECONDS))$")
set(initial_cache "")
foreach(name IN LISTS names)
  string(APPEND initial_cache "set(${name} [==[$CACHE{${name}}]==] CACHE STRING \"\" FORCE)\n")
  set(ignored "${${name}}") # or CMake warns that the variable was not used
endforeach()
file(WRITE "${PROJECT_BINARY_DIR}/settings.cmake" "${initial_cache}")

set(options --seconds ${SINTER_REPORT_SECONDS} --jobs ${SINTER_JOBS} --cmake "${CMAKE_COMMAND}")
if(SINTER_REFERENCE_PYTHON)
  list(APPEND options --python "${SINTER_REFERENCE_PYTHON}")
endif()
add_custom_target(gpu-report USES_TERMINAL VERBATIM
  COMMAND "${Python3_EXECUTABLE}" -B "${PROJECT_SOURCE_DIR}/bench/cuda/report.py" "${PROJECT_BINARY_DIR}/gpu-report.md"
          --initial-cache "${PROJECT_BINARY_DIR}/settings.cmake" ${options})
