# libFuzzer targets, which scripts/fuzz builds. In other trees they are only there to be linted.
function(add_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp target.cpp ${ARGN})
  target_include_directories(fuzz_${name} PRIVATE ..)
  target_link_libraries(fuzz_${name} PRIVATE ringlet_static)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

add_fuzzer(npy)
add_fuzzer(text)
add_fuzzer(onnx mutation.cpp)
add_fuzzer(saved)
add_fuzzer(run mutation.cpp)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  # Optimising these would take longer than the fuzzers spend in them.
  foreach(layer cpu gpu api tools)
    target_compile_options(ringlet_${layer} PRIVATE -O0)
  endforeach()
  target_compile_options(ringlet_gpu PRIVATE -fno-sanitize=all)
endif()
