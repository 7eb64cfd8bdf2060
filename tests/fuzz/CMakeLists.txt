# libFuzzer targets, which scripts/fuzz builds. In other trees they are only there to be linted.
function(add_fuzzer name layer)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp target.cpp ${ARGN})
  target_include_directories(fuzz_${name} PRIVATE ..)
  target_link_libraries(fuzz_${name} PRIVATE ringlet_${layer})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

set(cli "${PROJECT_SOURCE_DIR}/src/cli")
add_fuzzer(npy support ${cli}/npy.cpp ${cli}/zip.cpp ${cli}/inflate.cpp)
add_fuzzer(text ir)
add_fuzzer(onnx onnx mutation.cpp)
add_fuzzer(saved api)
add_fuzzer(run api mutation.cpp)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  # Optimising these would take longer than the fuzzers spend in them.
  foreach(layer cpu gpu api)
    target_compile_options(ringlet_${layer} PRIVATE -O0)
  endforeach()
  target_compile_options(ringlet_gpu PRIVATE -fno-sanitize=all)
endif()
