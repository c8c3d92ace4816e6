# The installed package and its archive. Both hold only text, so neither needs a compiler.

include(CMakePackageConfigHelpers)

set(SINTER_INSTALL_INCLUDEDIR include)
if(CMAKE_INSTALL_INCLUDEDIR)
  set(SINTER_INSTALL_INCLUDEDIR "${CMAKE_INSTALL_INCLUDEDIR}")
endif()
set(package_dir share/cmake/sinter)

configure_package_config_file(cmake/sinterConfig.cmake.in package/sinterConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS SINTER_INSTALL_INCLUDEDIR NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/sinterConfigVersion.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/sinter DESTINATION "${SINTER_INSTALL_INCLUDEDIR}" FILES_MATCHING PATTERN "*.hpp")
install(DIRECTORY cmake/package/ "${PROJECT_BINARY_DIR}/package/" DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME sinter-${PROJECT_VERSION})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "^${PROJECT_SOURCE_DIR}/build/")
  set(CPACK_VERBATIM_VARIABLES TRUE)
  include(CPack)
endif()
