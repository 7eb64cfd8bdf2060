# One program for each folder of src/, run from the root. testing/ is shared by all of them.
file(GLOB shared CONFIGURE_DEPENDS testing/*.cpp)
add_library(ringlet_testing STATIC ${shared})
target_include_directories(ringlet_testing PUBLIC .)
target_compile_definitions(ringlet_testing PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
ringlet_compile_as(ringlet_testing plain)
ringlet_unify(ringlet_testing)
set_source_files_properties(testing/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(layer support ir reference onnx passes runtime cpu gpu api tools)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  add_executable(${layer}_tests ${sources})
  ringlet_compile_as(${layer}_tests plain)
  target_link_libraries(${layer}_tests PRIVATE ringlet_testing ringlet_static)
  add_test(NAME ${layer} COMMAND ${layer}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# PoCL would compile each kernel a second time, for its size of group.
set_tests_properties(gpu PROPERTIES ENVIRONMENT
  "POCL_WORK_GROUP_SPECIALIZATION=0;RINGLET_CACHE_DIR=${PROJECT_BINARY_DIR}" COST 1)

add_subdirectory(fuzz)
add_subdirectory(sanitize)

if(RINGLET_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  add_test(NAME python COMMAND Python::Interpreter -m pytest -q --ignore-glob=*/test_gpu_*
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  file(GLOB files CONFIGURE_DEPENDS python/test_gpu_*.py)
  add_test(NAME python_gpu COMMAND Python::Interpreter -m pytest -q ${files}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python python_gpu PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}"
    COST 2) # The longest start first.
endif()
