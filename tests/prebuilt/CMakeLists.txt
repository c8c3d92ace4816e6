# sinter::prebuilt changes no result: a training program prints the same losses, to the last bit, with it and without.

if(NOT SINTER_OPTIMISES) # The optimiser is what could round differently in the library than in the program.
  return()
endif()

set(source "${PROJECT_SOURCE_DIR}/bench/compile_time/programs/classifier.cpp")
sinter_add_program(prebuilt.with "${source}" host)
sinter_add_program(prebuilt.without "${source}" host HEADERS_ONLY)
sinter_add_run(prebuilt.same_results host
  COMMAND sh -c [[with=$("$0") && without=$("$1") && echo "$with" && test "$with" = "$without"]]
          $<TARGET_FILE:prebuilt.with> $<TARGET_FILE:prebuilt.without>
  EXPECT "loss [0-9]")
