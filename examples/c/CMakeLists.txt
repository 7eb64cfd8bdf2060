# cmake -S examples/c -B build/examples -Dringlet_DIR="$(python -m ringlet --cmake-dir)"
# cmake --build build/examples
cmake_minimum_required(VERSION 3.16)
project(ringlet_examples LANGUAGES C CXX)

find_package(ringlet 0.1 REQUIRED)

add_executable(predict predict.c)
target_link_libraries(predict PRIVATE ringlet::ringlet)

add_executable(custom_operator custom_operator.c)
target_link_libraries(custom_operator PRIVATE ringlet::ringlet m)

add_executable(stream stream.cpp)
target_compile_features(stream PRIVATE cxx_std_17)
target_link_libraries(stream PRIVATE ringlet::ringlet)
