cmake_minimum_required(VERSION 4.4)
project(c_example C)

find_package(snugfit 0.1 REQUIRED)

add_executable(c_example main.c)
target_link_libraries(c_example PRIVATE snugfit::snugfit)
