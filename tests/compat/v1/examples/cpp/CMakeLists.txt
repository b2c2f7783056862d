# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(bfc_examples C CXX)

find_package(bfc 0.1 REQUIRED COMPONENTS cxx)  # Only bfc::cxx needs the component.

add_executable(out_of_memory out_of_memory.c)
target_link_libraries(out_of_memory PRIVATE bfc::bfc)

add_executable(adapters adapters.cc)
target_compile_features(adapters PRIVATE cxx_std_17)
target_link_libraries(adapters PRIVATE bfc::bfc)

add_executable(one_map one_map.cc)
target_link_libraries(one_map PRIVATE bfc::cxx)
