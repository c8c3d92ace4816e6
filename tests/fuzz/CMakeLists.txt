# libFuzzer targets for the two readers, under ASan and UBSan. Their tests are a short run from a fixed seed.

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  sinter_skip(fuzz "libFuzzer needs clang")
  return()
endif()

set(sanitize -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
foreach(format IN ITEMS npy safetensors)
  set(libraries "")
  if(format STREQUAL "safetensors")
    set(libraries sinter::safetensors)
  endif()
  sinter_why_not(reason host ${libraries})
  if(reason)
    sinter_skip(fuzz.${format} "${reason}")
    continue()
  endif()
  sinter_add_program(${format}_fuzzer ${format}_fuzzer.cpp host ${libraries})
  target_compile_options(${format}_fuzzer PRIVATE ${sanitize})
  target_link_options(${format}_fuzzer PRIVATE ${sanitize})
  # The first folder, here the test's own, receives what the fuzzer finds.
  sinter_add_run(fuzz.${format} host COMMAND ${format}_fuzzer . "${CMAKE_CURRENT_SOURCE_DIR}/seeds/${format}"
    "-dict=${CMAKE_CURRENT_SOURCE_DIR}/${format}.dict" -seed=1 -runs=5000 -max_len=1024 -malloc_limit_mb=16)
endforeach()
