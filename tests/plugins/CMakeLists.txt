# Plugins that hide all that they can, and link the instances of sinter::prebuilt.

foreach(device IN ITEMS host cuda)
  set(test plugins.state.${device})
  sinter_add_test(${test} state_test.cpp ${device} UNOPTIMISED LIBRARIES ${CMAKE_DL_LIBS}
    ENVIRONMENT "FIRST_PLUGIN=$<TARGET_FILE:plugins.library.${device}>"
                "SECOND_PLUGIN=$<TARGET_FILE:plugins.library.${device}>.copy")
  if(NOT TARGET ${test})
    continue()
  endif()

  set(plugin plugins.library.${device})
  sinter_add_program(${plugin} plugin.cpp ${device} MODULE UNOPTIMISED)
  set_target_properties(${plugin} PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_link_options(${plugin} PRIVATE LINKER:-Bsymbolic
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  # To the loader, a copy is another library.
  add_custom_command(TARGET ${plugin} POST_BUILD VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_FILE:${plugin}> $<TARGET_FILE:${plugin}>.copy)
  add_dependencies(${test} ${plugin})
endforeach()
