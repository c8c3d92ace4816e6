cmake_minimum_required(VERSION 3.25...4.1)

# No language yet: a project that vendors Sinter chooses its own.
project(sinter VERSION 0.1.0 DESCRIPTION "Fused tensor expressions for CUDA and the host" LANGUAGES NONE)

option(SINTER_BUILD_TESTS "Build Sinter's tests" OFF)
option(SINTER_BUILD_EXAMPLES "Build Sinter's examples" OFF)
option(SINTER_BUILD_BENCHMARKS "Build Sinter's benchmarks" OFF)
option(SINTER_GPU_REPORT "Define only the target gpu-report, which builds what it runs" OFF)
option(SINTER_INSTALL "Install Sinter's headers and CMake package" ${PROJECT_IS_TOP_LEVEL})

include(cmake/package/targets.cmake)
_sinter_define_targets("${PROJECT_SOURCE_DIR}/include" SYSTEM OFF)

if(SINTER_INSTALL)
  include(cmake/install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL AND SINTER_GPU_REPORT)
  include(cmake/gpu_report.cmake)
  return()
endif()

if(NOT PROJECT_IS_TOP_LEVEL OR NOT (SINTER_BUILD_TESTS OR SINTER_BUILD_EXAMPLES OR SINTER_BUILD_BENCHMARKS))
  return()
endif()

set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
enable_language(CXX)
include(cmake/settings.cmake)
include(cmake/gathered.cmake)
include(cmake/cuda.cmake)
include(cmake/programs.cmake)

if(SINTER_BUILD_TESTS)
  enable_testing()
endif()
if(SINTER_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SINTER_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(SINTER_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(SINTER_GPU_REPORT_PROGRAMS) # which bench/cuda/report.py sets
  add_subdirectory(bench/cuda)
endif()
