# The installed package, as a user meets it: the C++ example is built against it, and must learn.
set(example ${PROJECT_SOURCE_DIR}/examples/train_network)
set(scratch ${CMAKE_CURRENT_BINARY_DIR}/scratch)

add_test(NAME package_installs
         COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --component cpp --prefix ${scratch}/prefix)
add_test(NAME example_builds
         COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${example} ${scratch}/build
                 --build-generator ${CMAKE_GENERATOR} --build-makeprogram ${CMAKE_MAKE_PROGRAM}
                 --build-options -DCMAKE_PREFIX_PATH=${scratch}/prefix -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                                 -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
add_test(NAME package_is_removed COMMAND ${CMAKE_COMMAND} -E rm -rf ${scratch})
set_tests_properties(package_installs PROPERTIES FIXTURES_SETUP package)
set_tests_properties(example_builds PROPERTIES FIXTURES_REQUIRED package FIXTURES_SETUP example)
set_tests_properties(package_is_removed PROPERTIES FIXTURES_CLEANUP package)

foreach(device cpu cuda)
  add_test(NAME example_learns_on_${device}
           COMMAND ${CMAKE_COMMAND} -Dprogram=${scratch}/build/train_network -Ddevice=${device}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/ExpectLearning.cmake)
  set_tests_properties(example_learns_on_${device} PROPERTIES
                       FIXTURES_REQUIRED "package;example" SKIP_REGULAR_EXPRESSION "Skipped: ")
endforeach()

add_test(NAME documented_programs_run
         COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/documented ${scratch}/documented
                 --build-generator ${CMAKE_GENERATOR} --build-makeprogram ${CMAKE_MAKE_PROGRAM}
                 --build-options -DCMAKE_PREFIX_PATH=${scratch}/prefix -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                                 -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
set_tests_properties(documented_programs_run PROPERTIES FIXTURES_REQUIRED package)

# Not built by default. It gives clang-tidy the example's compile command.
add_subdirectory(${example} train_network EXCLUDE_FROM_ALL)
warpfuse_compile_options(train_network)
