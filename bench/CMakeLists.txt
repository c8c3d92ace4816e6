set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_INSTALL OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_WERROR OFF CACHE BOOL "")
sinter_obtain(benchmark 1.7 TARGET benchmark::benchmark DEBIAN libbenchmark-dev
  GITHUB google/benchmark/archive/refs/tags/v1.7.1.tar.gz
  SHA256 6430e4092653380d9dc4ccb45a1e2dc9259d581f4866dc0759713126056bc1d7)

# Sinter is built as most users build it.
file(GLOB sinter_cases CONFIGURE_DEPENDS host/sinter_*.cpp)
add_executable(sinter-bench ${sinter_cases} host/with_sinter.cpp host/with_pytorch.cpp host/with_servers.cpp
  host/python.cpp host/catalogue.cpp host/main.cpp host/tables.cpp host/chart.cpp)
target_compile_options(sinter-bench PRIVATE -O2)
target_compile_definitions(sinter-bench PRIVATE "SINTER_BENCH_SOURCES=\"${CMAKE_CURRENT_SOURCE_DIR}/host\"")
target_link_libraries(sinter-bench PRIVATE sinter::sinter benchmark::benchmark sinter_bench_peers)
sinter_strict_warnings(sinter-bench)

# The peers and the limits are built at their best.
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(sinter_bench_peers OBJECT host/limits.cpp)
target_compile_options(sinter_bench_peers PRIVATE -O3 -march=native -ffp-contract=fast)
target_compile_definitions(sinter_bench_peers PRIVATE NDEBUG)
target_link_libraries(sinter_bench_peers PUBLIC OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

find_package(Eigen3 CONFIG QUIET)
find_library(SINTER_OPENBLAS openblas)
if(NOT TARGET Eigen3::Eigen)
  message(STATUS "sinter: skipping the Eigen and OpenBLAS benchmarks: Eigen is not installed (libeigen3-dev)")
else()
  target_sources(sinter_bench_peers PRIVATE host/eigen_matrices.cpp host/eigen_products.cpp host/eigen_small.cpp)
  target_compile_definitions(sinter_bench_peers PUBLIC SINTER_BENCH_EIGEN)
  target_link_libraries(sinter_bench_peers PRIVATE Eigen3::Eigen)
endif()
if(SINTER_OPENBLAS)
  target_compile_definitions(sinter_bench_peers PUBLIC "SINTER_BENCH_OPENBLAS=\"${SINTER_OPENBLAS}\"")
else()
  message(STATUS "sinter: skipping the OpenBLAS benchmarks: it is not installed (libopenblas-dev)")
endif()

sinter_add_program(sinter-tiny-results tiny_results.cpp host)
target_compile_options(sinter-tiny-results PRIVATE -O2)

sinter_add_program(sinter-cliffs cliffs.cpp host)
target_compile_options(sinter-cliffs PRIVATE -O2)

sinter_add_program(sinter-decoding decoding.cpp host)
target_compile_options(sinter-decoding PRIVATE -O2)

sinter_why_not(no_mpi host sinter::mpi)
if(no_mpi)
  message(STATUS "sinter: skipping the scaling benchmark: ${no_mpi}")
else()
  sinter_add_program(sinter-scaling scaling.cpp host sinter::mpi)
  target_compile_options(sinter-scaling PRIVATE -O2)
endif()

set(python "")
if(SINTER_REFERENCE_PYTHON)
  set(python "${SINTER_REFERENCE_PYTHON}")
endif()
add_custom_target(bench USES_TERMINAL COMMAND "${CMAKE_COMMAND}" -E env "SINTER_REFERENCE_PYTHON=${python}"
  $<TARGET_FILE:sinter-bench> "--report=${CMAKE_BINARY_DIR}")
add_dependencies(bench parallel)
