sinter_add_test(cuda.kernels.cuda kernels_test.cu cuda)
# Without a GPU only PTX is built, but it is ptxas that refuses a kernel with too much shared memory.
if(TARGET cuda.kernels.cuda AND CMAKE_CUDA_ARCHITECTURES STREQUAL "90-virtual")
  set_target_properties(cuda.kernels.cuda PROPERTIES CUDA_ARCHITECTURES 90)
endif()

sinter_add_test(cuda.turing.cuda turing_test.cu cuda HEADERS_ONLY ENVIRONMENT GPUSIM_DEVICES=75)
if(TARGET cuda.turing.cuda)
  set_target_properties(cuda.turing.cuda PROPERTIES CUDA_ARCHITECTURES 75)
endif()

# It replaces a function of the CUDA runtime inside Sinter's headers.
sinter_add_test(cuda.graph.cuda graph_test.cu cuda HEADERS_ONLY)

# A program passes even if it skips some of its cases, so these stand for such cases in ctest's list.
if(SINTER_WITH_CUDA AND NOT SINTER_LAUNCHER MATCHES "gpusim")
  sinter_skip(cuda.simulated_cases "the cases that stage a failure or trace calls need the simulator as launcher")
  if(SINTER_GPU_COUNT LESS 3)
    sinter_skip(cuda.cases_of_several_gpus "some cases need two or three GPUs, and there are ${SINTER_GPU_COUNT}")
  endif()
endif()
