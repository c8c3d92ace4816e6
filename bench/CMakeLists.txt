set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_INSTALL OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_WERROR OFF CACHE BOOL "")
sinter_obtain(benchmark 1.7 TARGET benchmark::benchmark DEBIAN libbenchmark-dev
  GITHUB google/benchmark/archive/refs/tags/v1.7.1.tar.gz
  SHA256 6430e4092653380d9dc4ccb45a1e2dc9259d581f4866dc0759713126056bc1d7)

file(GLOB cases CONFIGURE_DEPENDS *_bench.cpp)
file(GLOB peers CONFIGURE_DEPENDS peers/*.cpp)
if(NOT cases)
  message(FATAL_ERROR "sinter: there is no bench/*_bench.cpp to build.")
endif()

# Sinter is built as most users build it. A source that has its own main wins over the library's.
add_executable(sinter-bench ${cases})
target_compile_options(sinter-bench PRIVATE -O2)
target_include_directories(sinter-bench PRIVATE .)
target_link_libraries(sinter-bench PRIVATE sinter::sinter benchmark::benchmark_main)
sinter_strict_warnings(sinter-bench)

# The peers are built at their best.
find_package(Eigen3 CONFIG QUIET)
if(NOT TARGET Eigen3::Eigen)
  message(STATUS "sinter: skipping the Eigen benchmarks: Eigen is not installed (libeigen3-dev)")
elseif(peers)
  add_library(sinter_bench_peers OBJECT ${peers})
  target_compile_options(sinter_bench_peers PRIVATE -O3 -march=native)
  target_compile_definitions(sinter_bench_peers PUBLIC SINTER_BENCH_EIGEN PRIVATE NDEBUG)
  target_include_directories(sinter_bench_peers PRIVATE .)
  target_link_libraries(sinter_bench_peers PRIVATE Eigen3::Eigen benchmark::benchmark)
  target_link_libraries(sinter-bench PRIVATE sinter_bench_peers)
endif()

sinter_why_not(no_mpi host sinter::mpi)
if(no_mpi)
  message(STATUS "sinter: skipping the scaling benchmark: ${no_mpi}")
else()
  sinter_add_program(sinter-scaling scaling.cpp host sinter::mpi)
  target_compile_options(sinter-scaling PRIVATE -O2)
endif()

add_custom_target(bench COMMAND sinter-bench USES_TERMINAL)
add_dependencies(bench parallel)
