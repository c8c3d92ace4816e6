# One program from a .cu file and a .cpp file, on two GPUs where there are two.
sinter_add_test(core.mixed.cuda mixed_test.cu cuda ENVIRONMENT GPUSIM_DEVICES=90,90)
if(TARGET core.mixed.cuda)
  target_sources(core.mixed.cuda PRIVATE without_nvcc.cpp)
endif()
