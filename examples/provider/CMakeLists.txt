# cmake -S examples/provider -B build/provider -DCMAKE_PREFIX_PATH=/where/onnxruntime/is
# cmake --build build/provider
#
# The program links only ONNX Runtime, which loads Ringlet while it runs.
cmake_minimum_required(VERSION 3.18)
project(ringlet_provider_example LANGUAGES CXX)

find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

add_executable(run_session run_session.cpp)
target_compile_features(run_session PRIVATE cxx_std_17)
target_include_directories(run_session SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE}")
target_link_libraries(run_session PRIVATE "${ONNXRUNTIME_LIBRARY}")
