# Launches, bytes and instructions against their budgets. Only the simulator counts them.
find_package(Python3 COMPONENTS Interpreter QUIET)
sinter_why_not(reason cuda)
if(NOT reason AND NOT (SINTER_LAUNCHER MATCHES "gpusim" AND Python3_FOUND))
  set(reason "counting the work of kernels needs the simulator as launcher, and Python")
endif()
if(reason)
  sinter_skip(work.counts "${reason}")
  return()
endif()

set(folder "${PROJECT_SOURCE_DIR}/bench/cuda")
sinter_add_program(work "${folder}/work.cu" cuda)
add_test(NAME work.counts COMMAND Python3::Interpreter "${folder}/check_work.py" ${SINTER_LAUNCHER} $<TARGET_FILE:work>)
