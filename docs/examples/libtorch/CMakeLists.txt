cmake_minimum_required(VERSION 4.4)
project(libtorch_example CXX)

find_package(Torch REQUIRED)
find_package(snugfit 0.1 REQUIRED)

add_executable(libtorch_example main.cpp)
target_link_libraries(libtorch_example PRIVATE snugfit::torch ${TORCH_LIBRARIES})
