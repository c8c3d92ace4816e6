# The cases of bench/cuda: their counts against budgets, and the target gpu-report, which times them.

# The GPU report builds the target cuda-tests: every other test program that nvcc compiles.
add_custom_target(cuda-tests)
function(_sinter_depend_on_cuda_tests)
  _sinter_list_targets("${PROJECT_SOURCE_DIR}/tests" targets)
  list(REMOVE_ITEM targets sinter-gpu-cases)
  foreach(target IN LISTS targets)
    _sinter_has_cuda_sources(${target} has_cuda)
    if(has_cuda)
      add_dependencies(cuda-tests ${target})
    endif()
  endforeach()
endfunction()
cmake_language(DEFER DIRECTORY "${PROJECT_SOURCE_DIR}" CALL _sinter_depend_on_cuda_tests)

find_package(Python3 3.10 COMPONENTS Interpreter QUIET)
if(NOT Python3_FOUND)
  set(reason "the counts and the GPU report need Python 3.10 or later")
  sinter_skip(work "${reason}")
  add_custom_target(gpu-report COMMAND "${CMAKE_COMMAND}" -E echo "sinter: ${reason}"
                               COMMAND "${CMAKE_COMMAND}" -E false VERBATIM)
  return()
endif()

set(folder "${PROJECT_SOURCE_DIR}/bench/cuda")
set(python "${Python3_EXECUTABLE}" -B)
sinter_add_run(work.scripts host COMMAND ${python} "${CMAKE_CURRENT_SOURCE_DIR}/scripts_test.py"
  ENVIRONMENT "PYTHONPATH=${folder}")
sinter_add_run(work.report_failures host COMMAND ${python} "${CMAKE_CURRENT_SOURCE_DIR}/report_test.py"
  ENVIRONMENT "PYTHONPATH=${folder}" "CTEST=${CMAKE_CTEST_COMMAND}")

sinter_why_not(reason cuda)
if(reason)
  sinter_skip(work.report "${reason}")
  set(report_options --no-gpu "${reason}")
else()
  sinter_add_program(sinter-gpu-cases "${folder}/main.cu" cuda HEADERS_ONLY)
  target_sources(sinter-gpu-cases PRIVATE "${folder}/attention.cu" "${folder}/convolutions.cu"
    "${folder}/measure.cu" "${folder}/products.cu" "${folder}/stages.cu" "${folder}/steps.cu" "${folder}/peers.cu")
  set(program $<TARGET_FILE:sinter-gpu-cases>)
  set(report_options --program ${program})
  if(SINTER_REFERENCE_PYTHON)
    list(APPEND report_options --python "${SINTER_REFERENCE_PYTHON}")
  endif()
  if(SINTER_LAUNCHER)
    list(APPEND report_options --launcher ${SINTER_LAUNCHER})
    add_test(NAME work.report COMMAND ${python} "${folder}/report.py" rehearsal.md ${report_options})
  else()
    sinter_add_run(work.report cuda COMMAND sinter-gpu-cases rehearse)
  endif()
endif()

add_custom_target(gpu-report USES_TERMINAL VERBATIM
  COMMAND ${python} "${folder}/report.py" "${PROJECT_BINARY_DIR}/gpu-report.md" ${report_options})

if(NOT reason AND NOT (SINTER_LAUNCHER MATCHES "gpusim" AND CMAKE_CUDA_ARCHITECTURES STREQUAL "90-virtual"))
  set(reason "counting the work of kernels needs the simulator as launcher, and PTX for compute_90 alone")
endif()
if(reason)
  sinter_skip(work.counts "${reason}")
  sinter_skip(work.kernels "${reason}")
  return()
endif()

# Host code is not counted, and check_kernels.py reads the PTX out of the program.
target_compile_options(sinter-gpu-cases PRIVATE -Xcompiler=-O0 --no-compress)
# The model of time needs each kernel's registers, which PTX alone does not give.
set_target_properties(sinter-gpu-cases PROPERTIES CUDA_ARCHITECTURES 90)
cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH bin)
find_program(ptxas ptxas HINTS "${bin}" "${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/bin" NO_CACHE REQUIRED)
add_test(NAME work.counts COMMAND ${python} "${folder}/check_work.py" ${SINTER_LAUNCHER} ${program})
add_test(NAME work.kernels COMMAND ${python} "${folder}/check_kernels.py" "${ptxas}" ${program})
