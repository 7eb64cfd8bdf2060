# One program for each folder of src/, run from the root. testing/ is shared by all of them.
file(GLOB shared CONFIGURE_DEPENDS testing/*.cpp)
add_library(ringlet_testing STATIC ${shared})
target_include_directories(ringlet_testing PUBLIC .)
target_compile_definitions(ringlet_testing PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(ringlet_testing PUBLIC ringlet_options)

foreach(layer support ir reference onnx passes runtime cpu api)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(${layer}_tests ${sources})
    target_link_libraries(${layer}_tests PRIVATE ringlet_testing ${previous})
    add_test(NAME ${layer} COMMAND ${layer}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()
