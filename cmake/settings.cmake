# How Sinter's own programs are built. None of it reaches a project that uses the library.

# A build regenerates in whatever shell it runs in. So the build folder remembers these variables of the environment,
# and puts back those that are unset. To set one to nothing makes it forget.
function(sinter_remember_environment)
  foreach(name IN LISTS ARGN)
    if(DEFINED ENV{${name}})
      set(_sinter_environment_${name} "$ENV{${name}}" CACHE INTERNAL "The last value in the environment")
    elseif(NOT "$CACHE{_sinter_environment_${name}}" STREQUAL "")
      set(ENV{${name}} "$CACHE{_sinter_environment_${name}}")
    endif()
  endforeach()
endfunction()

sinter_remember_environment(CUDAARCHS CUDACXX CUDAHOSTCXX CUDA_HOME CUDA_PATH CUDAToolkit_ROOT NCCL_ROOT DLPACK_ROOT
  SINTER_GITHUB_MIRROR CCACHE_BASEDIR CMAKE_BUILD_PARALLEL_LEVEL)

# A cache variable that falls back on the environment, which is all that `cmake --workflow` lets a user set.
macro(sinter_setting name default help)
  set(${name} "" CACHE STRING "${help}")
  sinter_remember_environment(${name})
  if("${${name}}" STREQUAL "")
    set(${name} "$ENV{${name}}")
  endif()
  if("${${name}}" STREQUAL "")
    set(${name} "${default}")
  endif()
endmacro()

sinter_setting(SINTER_CUDA AUTO "Use nvcc: AUTO, ON or OFF")
sinter_setting(SINTER_CUDA_LAUNCHER "" "A program, with any arguments, through which Cuda tests run")
sinter_setting(SINTER_REFERENCE_PYTHON "" "A Python with PyTorch and NumPy, for the tests that compare with them")
sinter_setting(SINTER_WERROR OFF "Treat warnings as errors")
sinter_setting(SINTER_JOIN_TESTS OFF "Build related tests as one program, which is quicker where all must be built")
sinter_setting(SINTER_FUZZ OFF "Build the libFuzzer targets, with clang")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set_property(GLOBAL PROPERTY TARGET_MESSAGES OFF) # so that a program's last line is the last line

find_program(SINTER_CCACHE ccache)
if(SINTER_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Depend mode: otherwise ccache trusts `nvcc -E`, which shows only one side of each __CUDA_ARCH__ branch.
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env CCACHE_DEPEND=1 "${SINTER_CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# One job for each core, as long as each can have 2 GiB.
cmake_host_system_information(RESULT SINTER_JOBS QUERY NUMBER_OF_LOGICAL_CORES)
cmake_host_system_information(RESULT memory_mib QUERY TOTAL_PHYSICAL_MEMORY)
include(ProcessorCount)
ProcessorCount(allowed_cores)
if(EXISTS /sys/fs/cgroup/memory.max) # a container's limit
  file(STRINGS /sys/fs/cgroup/memory.max limit REGEX "^[0-9]+$")
  if(limit)
    math(EXPR limit "${limit} >> 20")
  endif()
  if(limit LESS memory_mib)
    set(memory_mib ${limit})
  endif()
endif()
math(EXPR jobs_in_memory "${memory_mib} / 2048")
foreach(limit IN ITEMS ${allowed_cores} ${jobs_in_memory})
  if(limit LESS SINTER_JOBS)
    set(SINTER_JOBS ${limit})
  endif()
endforeach()
if("$ENV{CMAKE_BUILD_PARALLEL_LEVEL}" GREATER 0)
  set(SINTER_JOBS $ENV{CMAKE_BUILD_PARALLEL_LEVEL})
elseif(SINTER_JOBS LESS 1)
  set(SINTER_JOBS 1)
endif()

# A preset can only name a fixed number of jobs. So presets build the target `parallel`, which knows SINTER_JOBS.
if(CMAKE_GENERATOR MATCHES "Makefiles")
  add_custom_target(parallel USES_TERMINAL VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MAKELEVEL
            "${CMAKE_COMMAND}" --build "${PROJECT_BINARY_DIR}" --parallel ${SINTER_JOBS})
else()
  set_property(GLOBAL PROPERTY JOB_POOLS compile=${SINTER_JOBS})
  set(CMAKE_JOB_POOL_COMPILE compile)
  add_custom_target(parallel)
  cmake_language(DEFER CALL _sinter_depend_on_all parallel)
endif()

function(_sinter_depend_on_all goal)
  _sinter_list_targets("${PROJECT_SOURCE_DIR}" targets)
  foreach(target IN LISTS targets)
    get_target_property(excluded ${target} EXCLUDE_FROM_ALL)
    get_target_property(imported ${target} IMPORTED)
    if(NOT excluded AND NOT imported)
      add_dependencies(${goal} ${target})
    endif()
  endforeach()
endfunction()

function(sinter_strict_warnings target)
  set(cxx -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion)
  set(cuda -Xcompiler=-Wall,-Wextra) # the code that nvcc generates fails the others
  if(SINTER_WERROR)
    list(APPEND cxx -Werror)
    list(APPEND cuda --Werror=all-warnings -Xcompiler=-Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${cxx}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda}>")
endfunction()
