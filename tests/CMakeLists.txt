sinter_obtain(doctest 2.4.9 TARGET doctest::doctest HEADERS . DEBIAN doctest-dev
  GITHUB doctest/doctest/archive/refs/tags/v2.4.9.tar.gz
  SHA256 19b2df757f2f3703a5e63cee553d85596875f06d91a3333acd80a969ef210856)

# What a program needs to include "support/test.hpp".
add_library(sinter_test_support INTERFACE)
target_link_libraries(sinter_test_support INTERFACE doctest::doctest)
target_include_directories(sinter_test_support INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
sinter_path_at_run_time(test_dir "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(sinter_test_support INTERFACE "SINTER_TEST_DIR=\"${test_dir}\"")
find_package(Threads REQUIRED)
target_link_libraries(sinter_test_support INTERFACE ${CMAKE_THREAD_LIBS_INIT})

# The same, with doctest's main.
add_library(sinter_test_main OBJECT support/main.cpp)
target_link_libraries(sinter_test_main PUBLIC sinter_test_support)
target_compile_options(sinter_test_main PRIVATE -O0)

# sinter_add_test(<name> <source> <device> [<option of sinter_add_program>...] [LIBRARIES <library>...]
#                 [ENVIRONMENT <name=value>...])
# A doctest program and its test, both called <name>; or a skipped test, where it cannot be built.
function(sinter_add_test name source device)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "LIBRARIES;ENVIRONMENT")
  sinter_why_not(reason ${device} ${arg_LIBRARIES})
  if(reason)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    set_property(GLOBAL APPEND PROPERTY SINTER_BUILT_SOURCES "${source}")
    sinter_skip(${name} "${reason}")
    return()
  endif()
  set(options ${arg_UNPARSED_ARGUMENTS})
  if(device STREQUAL "cuda" AND NOT SINTER_HAS_GPU) # A launcher's time goes into the kernels.
    list(APPEND options UNOPTIMISED)
  endif()
  sinter_add_program(${name} "${source}" ${device} ${options} sinter_test_main ${arg_LIBRARIES})
  sinter_add_run(${name} ${device} COMMAND ${name} ENVIRONMENT ${arg_ENVIRONMENT})
endfunction()

# A folder's own CMakeLists.txt comes first, and may take any of its sources in hand.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */CMakeLists.txt)
list(TRANSFORM folders REPLACE "/CMakeLists.txt$" "")
if(NOT SINTER_FUZZ)
  list(REMOVE_ITEM folders fuzz)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()

# Tests that are joined share the parsing of the headers, and their kernels. These need no process of their own.
set(sources_of_kernels "^(lower|ops)/")
set(sources_of_training "^(autograd/|lower/extension|nn/|optim/)")
set(sources_of_derivatives "^derivatives/")
set(sources_of_files "^(core/tensor|data/|io/)")
set(groups "")
if(SINTER_JOIN_TESTS)
  set(groups kernels training derivatives files)
endif()

# The rest are found by name: ops/functions_test.cpp becomes ops.functions.host and ops.functions.cuda.
get_property(taken GLOBAL PROPERTY SINTER_BUILT_SOURCES)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp *_test.cu)
list(FILTER sources EXCLUDE REGEX "^(compile_fail|fuzz|interop|mpi|packaging)/")
foreach(source IN LISTS sources)
  if("${CMAKE_CURRENT_SOURCE_DIR}/${source}" IN_LIST taken)
    continue()
  endif()
  set(devices host cuda)
  if(source MATCHES "_host_test\\.cpp$")
    set(devices host)
  elseif(source MATCHES "\\.cu$")
    set(devices cuda)
  endif()

  set(libraries "")
  if(source MATCHES "^(io|nn|optim)/")
    list(APPEND libraries sinter::safetensors)
  endif()
  if(source MATCHES "^io/dlpack")
    list(APPEND libraries sinter::dlpack)
  elseif(source MATCHES "^distributed/")
    list(APPEND libraries sinter::distributed)
  endif()

  # Kernels, the tape and the comparison with PyTorch in float are tested optimised. These add no loops of their own.
  set(options "")
  if(source MATCHES "^(autograd/(derivatives|sixteen)|core/tensor|data/|io/|lower/extension|nn/(freeze|modules|precision|state|pytorch|recurrent_pytorch)_test|derivatives/|optim/(grad_scaler|groups))")
    set(options UNOPTIMISED)
  endif()

  string(REGEX REPLACE "(_host)?_test\\.(cpp|cu)$" "" stem "${source}")
  string(REPLACE "/" "." stem "${stem}")
  set(group "")
  foreach(candidate IN LISTS groups)
    if(source MATCHES "${sources_of_${candidate}}")
      set(group ${candidate})
    endif()
  endforeach()

  foreach(device IN LISTS devices)
    sinter_why_not(reason ${device} ${libraries})
    if(group AND NOT reason)
      set(name ${group}.${device})
      if(options AND SINTER_OPTIMISES AND (device STREQUAL "host" OR SINTER_HAS_GPU))
        set(name ${group}.unoptimised.${device})
        set(options_of_${name} UNOPTIMISED)
      endif()
      list(APPEND joined ${name})
      list(APPEND libraries_of_${name} ${libraries})
      string(APPEND text_of_${name} "#include \"${source}\"\n")
      continue()
    endif()
    set(name ${stem}.${device})
    if(name IN_LIST names) # as with x_test.cpp beside x_host_test.cpp or x_test.cu
      set(name ${stem}.more.${device})
    endif()
    list(APPEND names ${name})
    sinter_add_test(${name} ${source} ${device} ${options} LIBRARIES ${libraries})
  endforeach()
endforeach()

list(REMOVE_DUPLICATES joined)
foreach(name IN LISTS joined)
  string(REGEX MATCH "[a-z]+$" device ${name})
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "${text_of_${name}}")
  sinter_add_test(${name} "${source}" ${device} ${options_of_${name}} LIBRARIES ${libraries_of_${name}})
endforeach()

# On Cuda, what holds products runs again on each side. Without a side, sizes decide.
set(programs lower.product_property lower.fused_product_property lower.quantized_product_property
  autograd.product_gradients autograd.sixteen_bit nn.precision nn.pytorch)
if(SINTER_JOIN_TESTS)
  set(programs kernels training training.unoptimised)
endif()
foreach(program IN LISTS programs)
  foreach(side IN ITEMS cublas fused)
    if(TARGET ${program}.cuda)
      sinter_add_run(${program}.${side}.cuda cuda ENVIRONMENT SINTER_PRODUCTS=${side}
        COMMAND ${program}.cuda --source-file=*product_*,*sixteen_bit*,*precision_test*,*pytorch*)
    endif()
  endforeach()
endforeach()

include("${PROJECT_SOURCE_DIR}/cmake/compiler_tests.cmake")
