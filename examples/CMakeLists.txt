# sinter_add_example(<name> [LIBRARIES <library>...] [EXPECT <regex>] [ARGUMENTS <argument>...]
#                    [CUDA_EXPECT <regex>] [CUDA_ARGUMENTS <argument>...] [NO_TEST])
#
# Builds <name>.cpp for both devices with nvcc where that is in use, and otherwise for the host. The tests
# example.<name>.host and example.<name>.cuda run it with ARGUMENTS and look for EXPECT, or on Cuda the CUDA_ forms if
# they are given.
function(sinter_add_example name)
  cmake_parse_arguments(PARSE_ARGV 1 arg NO_TEST "EXPECT;CUDA_EXPECT" "LIBRARIES;ARGUMENTS;CUDA_ARGUMENTS")
  if(SINTER_ONLY_DEMO AND NOT name STREQUAL "digits")
    return()
  endif()
  sinter_why_not(not_host host ${arg_LIBRARIES})
  sinter_why_not(not_cuda cuda ${arg_LIBRARIES})
  if(not_host)
    message(STATUS "sinter: skipping the example ${name}: ${not_host}")
  elseif(not_cuda)
    sinter_add_program(${name} ${name}.cpp host ${arg_LIBRARIES})
    target_compile_definitions(${name} PRIVATE "SINTER_NO_CUDA_REASON=\"${not_cuda}\"")
  else()
    sinter_add_program(${name} ${name}.cpp cuda ${arg_LIBRARIES})
  endif()
  if(NOT not_host)
    sinter_path_at_run_time(data "${CMAKE_CURRENT_SOURCE_DIR}/data")
    target_compile_definitions(${name} PRIVATE "SINTER_EXAMPLE_DATA=\"${data}\"")
  endif()

  if(arg_NO_TEST OR NOT SINTER_BUILD_TESTS)
    return()
  endif()
  set(arguments_host --cpu ${arg_ARGUMENTS})
  set(arguments_cuda --gpu ${arg_ARGUMENTS})
  if(DEFINED arg_CUDA_ARGUMENTS)
    set(arguments_cuda --gpu ${arg_CUDA_ARGUMENTS})
  endif()
  set(expect_host "${arg_EXPECT}")
  set(expect_cuda "${arg_EXPECT}")
  if(DEFINED arg_CUDA_EXPECT)
    set(expect_cuda "${arg_CUDA_EXPECT}")
  endif()
  foreach(device IN ITEMS host cuda)
    if(not_${device})
      sinter_skip(example.${name}.${device} "${not_${device}}")
    else()
      sinter_add_run(example.${name}.${device} ${device} COMMAND ${name} ${arguments_${device}}
                     EXPECT "${expect_${device}}")
    endif()
  endforeach()
endfunction()

option(SINTER_ONLY_DEMO "Of the examples, build only the demo" OFF)

sinter_add_example(digits
  EXPECT "test accuracy: (9[6-9]|100)[.][0-9]%.*convolutional.*test accuracy: (98[.][5-9]|99[.][0-9]|100[.]0)%")

# On Cuda these take a few steps, which a simulator can afford, and must end with a finite loss and figure.
set(short_run CUDA_ARGUMENTS --steps 3 CUDA_EXPECT "step 3 of 3, loss +[0-9][0-9.]+\n.*held-out [a-z]+: [0-9]+[.][0-9]")
set(even_share " +(9|10)[.][0-9]%")
string(REPEAT "${even_share}" 5 even_shares)
string(REPEAT " +[12][.][0-9]%" 5 rare_shares)
sinter_add_example(encoder ${short_run}
  EXPECT "${rare_shares}\nwith the sampler.*${even_shares}\n.*digits: 0[.](0[0-9]|1[0-3])[0-9], against 0[.]2")
sinter_add_example(transformer ${short_run} EXPECT "on 1000 held-out sequences: (99|100)[.][0-9]+%")
sinter_add_example(molecules ${short_run} EXPECT "257 held-out molecules: 0[.][0-7][0-9], against 2[.]02")
sinter_add_example(heat EXPECT "exact solution, on 101 x 101 points: 0[.]00[0-9][0-9]"
  CUDA_ARGUMENTS --steps 3 CUDA_EXPECT "step 3 of 3, loss +[0-9][0-9.]+\n.*points: [0-9][.][0-9]")
sinter_add_example(ppo LIBRARIES sinter::safetensors EXPECT "lasted (47[5-9]|4[89][0-9]|500)[.][0-9] moves"
  CUDA_ARGUMENTS --steps 2 --carts 4 CUDA_EXPECT "step 2 of 2, .*lasted [1-9][0-9][.][0-9] moves")
# These need a download, so the scripts in tests/examples check them.
sinter_add_example(embed LIBRARIES sinter::safetensors NO_TEST)
sinter_add_example(classify LIBRARIES sinter::safetensors NO_TEST)
sinter_add_example(generate LIBRARIES sinter::safetensors NO_TEST)

# It runs under mpirun too where there is an MPI.
if(NOT SINTER_ONLY_DEMO)
  sinter_why_not(no_mpi host sinter::mpi)
  sinter_add_example(data_parallel LIBRARIES sinter::distributed
    EXPECT "rank 0 of [0-9]+ on .*: input .*test accuracy: (9[5-9]|100)[.][0-9]%")
  if(TEST example.data_parallel.cuda)
    set_property(TEST example.data_parallel.cuda APPEND PROPERTY ENVIRONMENT GPUSIM_DEVICES=90,90)
  endif()
  if(TARGET data_parallel AND NOT no_mpi)
    target_link_libraries(data_parallel PRIVATE sinter::mpi)
    target_compile_definitions(data_parallel PRIVATE SINTER_EXAMPLE_MPI)
  endif()
endif()

if(SINTER_ONLY_DEMO)
  add_custom_target(demo COMMAND ${SINTER_LAUNCHER} $<TARGET_FILE:digits> DEPENDS digits USES_TERMINAL VERBATIM)
endif()

if(SINTER_WITH_CUDA AND NOT SINTER_ONLY_DEMO AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/doctor.cu")
  sinter_add_program(sinter-doctor doctor.cu cuda)
  if(SINTER_BUILD_TESTS)
    sinter_add_run(example.doctor.cuda cuda COMMAND sinter-doctor)
  endif()
elseif(SINTER_BUILD_TESTS AND NOT SINTER_WITH_CUDA)
  sinter_skip(example.doctor.cuda "${SINTER_NO_CUDA_REASON}")
endif()
