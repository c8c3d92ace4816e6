# The library behind sinter::prebuilt: instances of the templates that do not depend on an expression. It is compiled
# in the user's project, with that project's compilers and flags. include/sinter/prebuilt/ lists what it holds.

include_guard(GLOBAL)

set(SINTER_PREBUILT_ELEMENTS float CACHE STRING
  "The element types that sinter::prebuilt holds: a list of float, double, float16 and bfloat16")

# _sinter_add_prebuilt(<target> OPTIMISED <0, 1 or a generator expression> ELEMENTS <type>... DEVICES <Host|Cuda>...)
# Each part is a source of its own, so that they compile in parallel and a program links only those that it uses.
function(_sinter_add_prebuilt target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" OPTIMISED "ELEMENTS;DEVICES")
  foreach(element IN LISTS arg_ELEMENTS)
    if(NOT element MATCHES "^(float|double|float16|bfloat16)$")
      message(FATAL_ERROR "sinter: SINTER_PREBUILT_ELEMENTS names \"${element}\", which is no floating-point element "
                          "type. List some of float, double, float16 and bfloat16.")
    endif()
  endforeach()

  add_library(${target} STATIC EXCLUDE_FROM_ALL)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  foreach(device IN LISTS arg_DEVICES)
    set(extension cu)
    if(device STREQUAL "Host" AND "CXX" IN_LIST languages)
      set(extension cpp)
    endif()
    string(TOUPPER ${device} upper)
    _sinter_add_instances(${target} ${device}_stages.${extension} sinter.hpp "SINTER_${upper}_PLANNING(template)"
      "SINTER_FOR_PREBUILT_ELEMENTS(SINTER_${upper}_STAGES, template, ${device})")
    _sinter_add_instances(${target} ${device}_training.${extension} nn.hpp "SINTER_${upper}_RECORDING(template)"
      "SINTER_FOR_PREBUILT_ELEMENTS(SINTER_TRAINING, template, ${device})")
  endforeach()

  list(TRANSFORM arg_ELEMENTS PREPEND SINTER_PREBUILT_)
  target_compile_definitions(${target} PUBLIC SINTER_PREBUILT=${arg_OPTIMISED} ${arg_ELEMENTS})
  target_link_libraries(${target} PUBLIC sinter::sinter)
  # Shared libraries can link it too. Its calls to its own functions stay direct.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  set(level "$<IF:${arg_OPTIMISED},-O2,-O0>")
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${level};-fno-semantic-interposition>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-semantic-interposition;-Xcompiler=${level}>")
  # nvcc registers a file's kernels from a constructor. With a priority, these are there for the program's own static
  # constructors and destructors too. The quotes are for the shell through which nvcc runs the host compiler.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler='-D__constructor__=__constructor__(101)'>")
endfunction()

function(_sinter_add_instances target name header)
  list(JOIN ARGN "\n" instances)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}/${name}")
  file(CONFIGURE OUTPUT "${source}"
    CONTENT "#include <sinter/${header}>\n\nnamespace sinter::detail {\n${instances}\n}\n")
  target_sources(${target} PRIVATE "${source}")
endfunction()

# Puts the library behind sinter::prebuilt, with the optimisation and GPU architectures of these, its users.
function(_sinter_complete_prebuilt)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  set(devices Host)
  if("CUDA" IN_LIST languages)
    list(APPEND devices Cuda)
  endif()

  set(architectures "")
  set(flags "${CMAKE_CXX_FLAGS} ${CMAKE_CUDA_FLAGS}")
  foreach(user IN LISTS ARGN)
    get_property(options TARGET ${user} PROPERTY COMPILE_OPTIONS)
    string(APPEND flags " ${options}")
    _sinter_has_cuda_sources(${user} has_cuda)
    get_property(own TARGET ${user} PROPERTY CUDA_ARCHITECTURES)
    if(has_cuda)
      list(APPEND architectures ${own})
    endif()
  endforeach()

  # Host loops round differently with and without optimisation, so the library follows its users.
  set(optimised "$<CONFIG:Release,RelWithDebInfo,MinSizeRel>")
  if(flags MATCHES "-O[1-3sf]")
    set(optimised "$<NOT:$<CONFIG:Debug>>")
  endif()
  _sinter_add_prebuilt(sinter_prebuilt OPTIMISED ${optimised} ELEMENTS ${SINTER_PREBUILT_ELEMENTS} DEVICES ${devices})
  target_link_libraries(sinter::prebuilt INTERFACE sinter_prebuilt)

  list(REMOVE_DUPLICATES architectures)
  if(architectures)
    set_property(TARGET sinter_prebuilt PROPERTY CUDA_ARCHITECTURES ${architectures})
  endif()
  if(CMAKE_VERSION VERSION_LESS 3.25.2) # An older standard would follow our flag, and win.
    set_property(TARGET sinter_prebuilt PROPERTY CUDA_STANDARD)
  endif()
endfunction()
