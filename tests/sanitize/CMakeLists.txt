# The program that scripts/sanitize runs.
set(RINGLET_PLAIN_LAYERS "" CACHE STRING "Layers to take from RINGLET_PLAIN_BUILD, uninstrumented")
set(RINGLET_PLAIN_BUILD "${PROJECT_SOURCE_DIR}/build/release" CACHE PATH "A finished build")

add_executable(run_cases EXCLUDE_FROM_ALL run_cases.cpp)
target_link_libraries(run_cases PRIVATE ringlet_options)
# The linker keeps the first copy of each inline function, and objects come before libraries.
foreach(layer api gpu cpu runtime passes onnx reference ir support)
  if(layer IN_LIST RINGLET_PLAIN_LAYERS)
    target_link_libraries(run_cases PRIVATE "${RINGLET_PLAIN_BUILD}/libringlet_${layer}.a")
  else()
    target_sources(run_cases PRIVATE $<TARGET_OBJECTS:ringlet_${layer}>)
  endif()
endforeach()
