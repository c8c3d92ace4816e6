# MPI's processes start on this machine only, and talk over shared memory.

# sinter_add_mpi_run(<name> <device> <processes> <target> [EXPECT <regex>] [EXIT <status>]
#                    [ARGUMENTS <argument>...])
function(sinter_add_mpi_run name device processes target)
  cmake_parse_arguments(PARSE_ARGV 4 arg "" "" "ARGUMENTS")
  sinter_why_not(reason ${device} sinter::mpi)
  if(NOT reason AND NOT MPIEXEC_EXECUTABLE)
    set(reason "there is no mpirun (openmpi-bin)")
  endif()
  if(reason)
    sinter_skip(${name} "${reason}")
    return()
  endif()
  # Open MPI's settings, which other implementations ignore. It does not free all its memory.
  sinter_add_run(${name} ${device}
    COMMAND "${MPIEXEC_EXECUTABLE}" -n ${processes} $<TARGET_FILE:${target}> ${arg_ARGUMENTS}
    ${arg_UNPARSED_ARGUMENTS}
    ENVIRONMENT OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
                OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
                OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
                OMP_NUM_THREADS=1 LSAN_OPTIONS=detect_leaks=0)
  set_tests_properties(${name} PROPERTIES PROCESSORS ${processes})
endfunction()

foreach(device IN ITEMS host cuda)
  sinter_why_not(reason ${device} sinter::mpi)
  if(NOT reason)
    sinter_add_program(mpi.${device} mpi_test.cpp ${device} UNOPTIMISED sinter_test_support sinter::mpi
      ${CMAKE_DL_LIBS})
  endif()
endforeach()

sinter_add_mpi_run(mpi.two.host host 2 mpi.host)
sinter_add_mpi_run(mpi.three.host host 3 mpi.host)
sinter_add_mpi_run(mpi.one.cuda cuda 1 mpi.cuda)
# With a single GPU, this checks only that two processes on it are refused.
sinter_add_mpi_run(mpi.two.cuda cuda 2 mpi.cuda)
sinter_add_mpi_run(mpi.fault.cuda cuda 1 mpi.cuda EXIT 1 EXPECT "rank 0 on Cuda.0. ends the job.*an earlier kernel failed"
  ARGUMENTS --no-skip --test-case=a?fault*)

if(TARGET data_parallel)
  sinter_add_mpi_run(example.data_parallel.mpi.host host 2 data_parallel
    EXPECT "rank 0 of 2 on the CPU: input .15, 65.*test accuracy: (9[5-9]|100)[.][0-9]%" ARGUMENTS --cpu)
endif()
