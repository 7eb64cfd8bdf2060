# What users get: libringlet, its headers, the command and the Python package. The build tree's
# ringlet/ is laid out as the wheel's is, so the build folder serves as PYTHONPATH.
set(package "${PROJECT_BINARY_DIR}/ringlet")
set(CMAKE_INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../lib")

file(GLOB sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(ringlet_commands OBJECT ${sources})
target_link_libraries(ringlet_commands PRIVATE ringlet_options)
ringlet_unify(ringlet_commands)
set_source_files_properties(src/cli/arguments.cpp PROPERTIES
  COMPILE_DEFINITIONS RINGLET_VERSION="${PROJECT_VERSION}")
# The commands take little of the time, and these two files are mostly templates that run once.
target_compile_options(ringlet_commands PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(src/cli/arguments.cpp src/cli/json.cpp PROPERTIES COMPILE_OPTIONS -O0)

file(GLOB sources CONFIGURE_DEPENDS src/provider/*.cpp)
add_library(ringlet_provider OBJECT ${sources})
target_link_libraries(ringlet_provider PRIVATE ringlet_options)
target_compile_definitions(ringlet_provider PRIVATE RINGLET_VERSION="${PROJECT_VERSION}")
ringlet_unify(ringlet_provider)

# The linker keeps the first copy of each inline function, so the most optimised code goes first.
add_library(ringlet_shared SHARED)
foreach(part runtime support cpu reference gpu api ir passes onnx provider commands)
  target_sources(ringlet_shared PRIVATE $<TARGET_OBJECTS:ringlet_${part}>)
endforeach()
target_link_libraries(ringlet_shared PRIVATE Threads::Threads)
target_link_options(ringlet_shared PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
set_target_properties(ringlet_shared PROPERTIES
  LINKER_LANGUAGE CXX
  OUTPUT_NAME ringlet
  LIBRARY_OUTPUT_DIRECTORY "${package}/lib")

add_executable(ringlet_cli src/cli/main.cpp)
target_include_directories(ringlet_cli PRIVATE src)
target_link_libraries(ringlet_cli PRIVATE ringlet_shared)
set_target_properties(ringlet_cli PROPERTIES
  OUTPUT_NAME ringlet
  RUNTIME_OUTPUT_DIRECTORY "${package}/bin")

install(TARGETS ringlet_shared ringlet_cli LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY "${RINGLET_DEPS}/licenses" DESTINATION share
  PATTERN doctest EXCLUDE PATTERN build-ci EXCLUDE) # None of their code is in the library.

# The headers and the CMake package, for C and C++.
file(MAKE_DIRECTORY "${package}/include")
foreach(headers "${PROJECT_SOURCE_DIR}/include/ringlet" "${RINGLET_DEPS}/include/dlpack")
  cmake_path(GET headers FILENAME name)
  file(CREATE_LINK "${headers}" "${package}/include/${name}" SYMBOLIC)
  install(DIRECTORY "${headers}" DESTINATION include)
endforeach()
include(CMakePackageConfigHelpers)
configure_file(cmake/ringletConfig.cmake "${package}/lib/cmake/ringlet/ringletConfig.cmake"
  COPYONLY)
write_basic_package_version_file("${package}/lib/cmake/ringlet/ringletConfigVersion.cmake"
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY "${package}/lib/cmake" DESTINATION lib)

if(SKBUILD OR RINGLET_PYTHON)
  add_subdirectory(python)
endif()
