# Sets `variable` to the folder of a Python package, without importing it: only its files are needed.
function(find_python_package variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations)"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "The Python module needs the '${package}' package. Install pyproject.toml's build requirements.")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

find_python_package(nanobind_folder nanobind)
find_python_package(dlpack_folder tvm_ffi)
find_python_package(xla_folder jaxlib)
set(nanobind_DIR ${nanobind_folder}/cmake)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS python/*.cpp xla/*.cpp)
nanobind_add_module(_native STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN warpfuse ${sources})
warpfuse_compile_options(_native)
target_include_directories(_native PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(_native SYSTEM PRIVATE ${dlpack_folder}/include ${xla_folder}/include)
target_link_libraries(_native PRIVATE warpfuse)
# Keeps our static CUDA runtime from standing in for a framework's own, or the reverse.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION warpfuse COMPONENT python)

if(SKBUILD_METADATA_DIR)
  include(${PROJECT_SOURCE_DIR}/cmake/Licenses.cmake)
endif()

if(WARPFUSE_BUNDLE_OPENMP)
  # Under its own name, which auditwheel would change: the process then has one OpenMP runtime,
  # whether PyTorch or warpfuse loads first.
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} libgomp)
  install(FILES ${libgomp} DESTINATION warpfuse RENAME libgomp.so.1 COMPONENT python)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
endif()

# The manual's text, which docstrings cite.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION warpfuse COMPONENT python FILES_MATCHING PATTERN *.md)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION warpfuse COMPONENT python)
