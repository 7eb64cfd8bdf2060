# One program for each folder of src/, run from the root. testing/ is shared by all of them.
file(GLOB shared CONFIGURE_DEPENDS testing/*.cpp)
add_library(ringlet_testing STATIC ${shared})
target_include_directories(ringlet_testing PUBLIC .)
target_compile_definitions(ringlet_testing PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# Optimising a test takes longer than it saves.
target_compile_options(ringlet_testing PUBLIC $<$<CONFIG:Release>:-O0>)
target_link_libraries(ringlet_testing PUBLIC ringlet_options)

foreach(layer support ir reference onnx passes runtime cpu gpu api)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(${layer}_tests ${sources})
    # The first layers' tests need only the reference target, and so build long before the rest.
    if(layer MATCHES "support|ir|reference")
      target_link_libraries(${layer}_tests PRIVATE ringlet_testing ringlet_reference)
    else()
      target_link_libraries(${layer}_tests PRIVATE ringlet_testing ringlet_api)
    endif()
    add_test(NAME ${layer} COMMAND ${layer}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()

target_include_directories(api_tests PRIVATE ../include)
# PoCL would compile each kernel a second time, for its size of group.
set_tests_properties(gpu PROPERTIES ENVIRONMENT
  "POCL_WORK_GROUP_SPECIALIZATION=0;RINGLET_CACHE_DIR=${PROJECT_BINARY_DIR}" COST 1)

add_subdirectory(fuzz)
add_subdirectory(sanitize)

if(RINGLET_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  add_test(NAME python COMMAND Python::Interpreter -m pytest -q
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}"
    COST 2) # The longest starts first.
endif()
