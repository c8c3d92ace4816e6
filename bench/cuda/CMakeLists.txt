# The programs of the GPU report, as the target gpu-report-programs, and programs.json, which tells report.py of them.
# Each section has a program of its own, so that one that does not compile leaves the others.

set(programs "")
if(SINTER_WITH_CUDA)
  set(programs sinter-doctor) # Without a GPU, it says why there is none.
endif()

if(SINTER_WITH_CUDA AND (SINTER_HAS_GPU OR SINTER_LAUNCHER))
  add_library(sinter_gpu_runner OBJECT main.cu measure.cu)
  target_link_libraries(sinter_gpu_runner PRIVATE sinter::sinter)
  sinter_add_program(sinter-gpu-stages stages.cu cuda sinter_gpu_runner)
  target_sources(sinter-gpu-stages PRIVATE attention.cu convolutions.cu peers.cu products.cu)
  sinter_add_program(sinter-gpu-steps steps.cu cuda sinter_gpu_runner)
  sinter_add_program(sinter-gpu-agreement agreement.cu cuda)
  list(APPEND programs digits sinter-gpu-agreement sinter-gpu-stages sinter-gpu-steps)

  # Optimising host code is most of the compile time, and matters only where it is timed.
  set(untimed sinter-doctor digits sinter-gpu-agreement)
  if(SINTER_LAUNCHER)
    set(untimed ${programs})
  endif()
  foreach(program IN LISTS untimed)
    target_compile_options(${program} PRIVATE -Xcompiler=-O0)
  endforeach()
endif()

add_custom_target(gpu-report-programs)
set(paths "")
foreach(program IN LISTS programs)
  add_dependencies(gpu-report-programs ${program})
  list(APPEND paths "\"${program}\": \"$<TARGET_FILE:${program}>\"")
endforeach()
list(JOIN paths ", " paths)
list(TRANSFORM SINTER_LAUNCHER REPLACE "[\\\"]" "\\\\\\0" OUTPUT_VARIABLE launcher)
list(TRANSFORM launcher REPLACE ".+" "\"\\0\"")
list(JOIN launcher ", " launcher)
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/programs.json" CONTENT
  "{\"paths\": {${paths}}, \"launcher\": [${launcher}], \"no_cuda_reason\": \"${SINTER_NO_CUDA_REASON}\"}\n")
