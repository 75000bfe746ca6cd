# The C++ package: find_package(warpfuse), then link warpfuse::warpfuse.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/warpfuse)
configure_package_config_file(cmake/warpfuse-config.cmake.in warpfuse-config.cmake
                              INSTALL_DESTINATION ${package_directory})
write_basic_package_version_file(warpfuse-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS warpfuse EXPORT warpfuse-targets COMPONENT cpp)
install(DIRECTORY include/warpfuse TYPE INCLUDE COMPONENT cpp)
install(EXPORT warpfuse-targets NAMESPACE warpfuse:: DESTINATION ${package_directory} COMPONENT cpp)
install(FILES ${PROJECT_BINARY_DIR}/warpfuse-config.cmake ${PROJECT_BINARY_DIR}/warpfuse-config-version.cmake
        DESTINATION ${package_directory} COMPONENT cpp)
