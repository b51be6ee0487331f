cmake_minimum_required(VERSION 3.21)
project(toy_backend LANGUAGES CXX)

find_package(layerdiff REQUIRED)
add_executable(toy_backend main.cpp)
target_link_libraries(toy_backend PRIVATE layerdiff::layerdiff)
