sinter_add_test(cuda.kernels.cuda kernels_test.cu cuda)
# Without a GPU only PTX is built, but it is ptxas that refuses a kernel with too much shared memory.
if(TARGET cuda.kernels.cuda AND CMAKE_CUDA_ARCHITECTURES STREQUAL "90-virtual")
  set_target_properties(cuda.kernels.cuda PROPERTIES CUDA_ARCHITECTURES 90)
endif()

# It replaces a function of the CUDA runtime inside Sinter's headers.
sinter_add_test(cuda.graph.cuda graph_test.cu cuda HEADERS_ONLY)
