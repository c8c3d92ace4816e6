# Building one source for either device, and registering it with ctest. <device> is `host` or `cuda`.

set(SINTER_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/scripts")

# sinter_why_not(<result> <device> [<library>...])
# Empty where a program for the device can be built with these libraries, and otherwise the reason.
function(sinter_why_not result device)
  string(COMPARE EQUAL ${device} cuda on_cuda)
  if(on_cuda AND NOT SINTER_WITH_CUDA)
    set(${result} "${SINTER_NO_CUDA_REASON}")
  else()
    sinter_find_missing(${result} LIBRARIES ${ARGN} CUDA ${on_cuda})
  endif()
  return(PROPAGATE ${result})
endfunction()

# The tests and their examples share instances of the templates that do not depend on an expression, as the users of
# sinter::prebuilt do. Host loops are built twice, so that each program is tested at its own optimisation.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
string(REGEX MATCH "-O[1-3s]" SINTER_OPTIMISES "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}")
if(SINTER_BUILD_TESTS)
  _sinter_add_prebuilt(sinter_host_optimised OPTIMISED 1 ELEMENTS float double DEVICES Host)
  _sinter_add_prebuilt(sinter_host_unoptimised OPTIMISED 0 ELEMENTS float double DEVICES Host)
  sinter_strict_warnings(sinter_host_optimised)
  sinter_strict_warnings(sinter_host_unoptimised)
  if(SINTER_WITH_CUDA)
    _sinter_add_prebuilt(sinter_cuda OPTIMISED "$<BOOL:${SINTER_HAS_GPU}>" ELEMENTS float double DEVICES Cuda)
    sinter_strict_warnings(sinter_cuda)
  endif()
endif()

# sinter_add_program(<target> <source> <device> [UNOPTIMISED] [HEADERS_ONLY] [MODULE] [<library>...])
# UNOPTIMISED is for host code that would take longer to optimise than to run. HEADERS_ONLY shares no instances. MODULE
# makes a library for dlopen instead.
function(sinter_add_program target source device)
  cmake_parse_arguments(PARSE_ARGV 3 arg "UNOPTIMISED;HEADERS_ONLY;MODULE" "" "")
  cmake_path(ABSOLUTE_PATH source NORMALIZE)
  set_property(GLOBAL APPEND PROPERTY SINTER_BUILT_SOURCES "${source}")
  if(arg_MODULE)
    add_library(${target} MODULE)
  else()
    add_executable(${target})
  endif()
  if(device STREQUAL "cuda" AND NOT source MATCHES "\\.cu$")
    # A file has one language in a directory, so nvcc reads it through another.
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    file(CONFIGURE OUTPUT ${target}.cu CONTENT "#include \"${source}\"\n")
    target_sources(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${target}.cu")
    target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  else()
    target_sources(${target} PRIVATE "${source}")
  endif()
  target_link_libraries(${target} PRIVATE sinter::sinter ${arg_UNPARSED_ARGUMENTS})
  sinter_strict_warnings(${target})

  set(host_instances sinter_host_optimised)
  if(arg_UNOPTIMISED OR NOT SINTER_OPTIMISES)
    set(host_instances sinter_host_unoptimised)
    target_compile_options(${target} PRIVATE "$<IF:$<COMPILE_LANGUAGE:CUDA>,-Xcompiler=-O0,-O0>")
  endif()
  if(SINTER_BUILD_TESTS AND NOT arg_HEADERS_ONLY)
    target_link_libraries(${target} PRIVATE ${host_instances})
    if(device STREQUAL "cuda") # Their kernels are the same at any optimisation, and they call some host instances.
      target_link_libraries(${target} PRIVATE $<LINK_ONLY:sinter_cuda> ${host_instances})
    endif()
  endif()
endfunction()

# sinter_add_run(<name> <device> COMMAND <target or program> [<argument>...] [EXPECT <regex>] [EXIT <status>]
#                [ENVIRONMENT <name=value>...])
# A test, labelled with its device, that runs in a folder of its own; on `cuda`, through the launcher. It passes if
# the exit status is EXIT (0) and the output matches EXPECT.
function(sinter_add_run name device)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "EXPECT;EXIT" "COMMAND;ENVIRONMENT")
  list(POP_FRONT arg_COMMAND program)
  if(TARGET "${program}")
    set(program "$<TARGET_FILE:${program}>")
  endif()
  set(command "${program}" ${arg_COMMAND})
  if(device STREQUAL "cuda")
    list(PREPEND command ${SINTER_LAUNCHER})
  endif()
  if(DEFINED arg_EXPECT OR DEFINED arg_EXIT)
    list(PREPEND command "${CMAKE_COMMAND}" "-DEXPECT=${arg_EXPECT}" "-DEXIT=${arg_EXIT}"
                         -P "${SINTER_SCRIPTS}/expect_output.cmake" --)
  endif()
  set(folder "${PROJECT_BINARY_DIR}/scratch/${name}")
  file(MAKE_DIRECTORY "${folder}")
  add_test(NAME ${name} COMMAND ${command} WORKING_DIRECTORY "${folder}")
  # Tests share the cores, so idle OpenMP threads must not spin.
  list(PREPEND arg_ENVIRONMENT OMP_WAIT_POLICY=passive)
  set_tests_properties(${name} PROPERTIES LABELS ${device} TIMEOUT 900 ENVIRONMENT "${arg_ENVIRONMENT}")
endfunction()

# sinter_path_at_run_time(<result> <path>)
# The path as a program should hold it. Clones that share a compiler cache must not put their own place into objects,
# so there it starts from the folder in which a test runs.
function(sinter_path_at_run_time result path)
  if(SINTER_BUILD_TESTS AND DEFINED ENV{CCACHE_BASEDIR})
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY "${PROJECT_BINARY_DIR}/scratch/name")
  endif()
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

# sinter_skip(<name> <reason>): a test that ctest reports as skipped.
function(sinter_skip name reason)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "Skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "^Skipped: " LABELS skipped)
  get_property(said GLOBAL PROPERTY "SINTER_SKIPPED ${reason}")
  if(NOT said)
    message(STATUS "sinter: skipping some tests: ${reason}")
    set_property(GLOBAL PROPERTY "SINTER_SKIPPED ${reason}" TRUE)
  endif()
endfunction()
