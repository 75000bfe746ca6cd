cmake_minimum_required(VERSION 3.25)
project(train_network LANGUAGES CXX)

if(NOT TARGET warpfuse::warpfuse)  # as it is inside warpfuse's own build
  find_package(warpfuse REQUIRED)
endif()

add_executable(train_network main.cpp)
target_link_libraries(train_network PRIVATE warpfuse::warpfuse)

# A package that was built with CUDA has found the toolkit. Its runtime allocates the GPU's arrays.
if(TARGET CUDA::cudart_static)
  target_link_libraries(train_network PRIVATE CUDA::cudart_static)
  target_compile_definitions(train_network PRIVATE WITH_CUDA_RUNTIME)
endif()
