# cmake -DPROGRAM=ppo -DDEVICE=--cpu -DSTOP=2 -DEND=5 -P resume_ppo.cmake
# A run that stops after step STOP and is resumed must end with the very files of one that does not stop.

cmake_minimum_required(VERSION 3.25)

function(run_ppo)
  execute_process(COMMAND "${PROGRAM}" ${DEVICE} --carts 2 ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

file(REMOVE_RECURSE unbroken resumed)
run_ppo(--checkpoint unbroken --steps ${END})
run_ppo(--checkpoint resumed --steps ${STOP})
# A run that began afresh would use this seed, and end elsewhere.
run_ppo(--checkpoint resumed --steps ${END} --seed 1)
if(NOT output MATCHES "Going on after step ${STOP}[.]\n.*step ${END} of ${END}")
  message(FATAL_ERROR "It did not go on after step ${STOP}:\n${output}")
endif()

math(EXPR turn "${END} % 2")
foreach(name IN ITEMS learner${turn}.safetensors optimizer${turn}.safetensors lengths.npy)
  file(SHA256 unbroken/${name} expected)
  file(SHA256 resumed/${name} actual)
  if(NOT actual STREQUAL expected)
    message(FATAL_ERROR "The resumed run's ${name} differs from that of the unbroken run.")
  endif()
endforeach()
