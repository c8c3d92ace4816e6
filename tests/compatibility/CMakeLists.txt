# The examples of each release in releases.txt, compiled against today's headers.

# An example that includes an optional header is left out where that header's library is missing.
add_library(sinter_released_examples INTERFACE)
target_link_libraries(sinter_released_examples INTERFACE sinter::sinter)
foreach(device IN ITEMS host cuda)
  set(absent_${device} "")
  set(defines_${device} "")
  foreach(part IN ITEMS safetensors distributed mpi)
    sinter_why_not(reason ${device} sinter::${part})
    if(NOT reason)
      target_link_libraries(sinter_released_examples INTERFACE sinter::${part})
    endif()
    if(part STREQUAL "mpi") # An example includes this one only where SINTER_EXAMPLE_MPI is defined.
      if(NOT reason)
        set(defines_${device} -DSINTER_EXAMPLE_MPI -DOMPI_SKIP_MPICXX)
      endif()
    elseif(reason)
      list(APPEND absent_${device} "sinter/${part}[.]hpp")
    endif()
  endforeach()
endforeach()

set(folders "$<REMOVE_DUPLICATES:$<TARGET_PROPERTY:sinter_released_examples,INTERFACE_INCLUDE_DIRECTORIES>>")
set(folders "$<FILTER:${folders},EXCLUDE,^(/usr/include)?$>")
# What sinter::prebuilt holds is the same for every program, and other tests compile it.
set(common -std=c++20 "-I$<JOIN:${folders},$<SEMICOLON>-I>" -DSINTER_PREBUILT=0 -DSINTER_PREBUILT_float)

# Both commands instantiate the templates without optimising. nvcc goes on to PTX, because with --fdevice-syntax-only it
# misses a kernel that calls a host function.
separate_arguments(own_flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
set(compiler_host "${CMAKE_CXX_COMPILER}" ${own_flags} ${common} -fsyntax-only)
set(compiler_cuda "${CMAKE_CUDA_COMPILER}" ${common} -x cu -arch=compute_90 -ptx --Ofast-compile=max -o /dev/null)
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND compiler_cuda -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
endif()
set(patterns_host "*.cpp")
set(patterns_cuda "*.cpp,*.cu")

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS releases.txt)
file(STRINGS releases.txt releases REGEX "^[^#]")
foreach(release IN LISTS releases)
  foreach(device IN ITEMS host cuda)
    set(name compatibility.examples.${release}.${device})
    sinter_why_not(reason ${device})
    if(reason)
      sinter_skip(${name} "${reason}")
      continue()
    endif()
    list(JOIN absent_${device} "|" absent)
    add_test(NAME ${name} COMMAND_EXPAND_LISTS
      COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DRELEASE=${release}"
              "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/${name}" "-DPATTERNS=${patterns_${device}}" "-DABSENT=${absent}"
              -P "${CMAKE_CURRENT_SOURCE_DIR}/compile_examples.cmake" -- ${compiler_${device}} ${defines_${device}})
    set_tests_properties(${name} PROPERTIES LABELS compile SKIP_REGULAR_EXPRESSION "^Skipped: ")
  endforeach()
endforeach()
