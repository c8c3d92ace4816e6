sinter_add_test(distributed.launch.host launch_test.cpp host UNOPTIMISED LIBRARIES sinter::distributed)
sinter_add_test(distributed.launch.cuda launch_test.cpp cuda LIBRARIES sinter::distributed ${CMAKE_DL_LIBS}
  ENVIRONMENT GPUSIM_DEVICES=90,90,90)
