cmake_minimum_required(VERSION 3.16)
project(Serve C)

find_package(Rushlight REQUIRED)
add_executable(serve serve.c)
target_link_libraries(serve PRIVATE Rushlight::runtime)
