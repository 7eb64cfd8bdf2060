# What users get: libringlet, the command and the Python package. The build tree's ringlet/ is laid
# out as the wheel's is, so the build folder serves as PYTHONPATH.
set(package "${PROJECT_BINARY_DIR}/ringlet")
set(CMAKE_INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../lib")

# Nothing in the library calls the C interface, so the api's objects are named outright.
file(GLOB sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(ringlet_shared SHARED ${sources} $<TARGET_OBJECTS:ringlet_api>)
target_link_libraries(ringlet_shared PRIVATE ringlet_api)
target_link_options(ringlet_shared PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
set_target_properties(ringlet_shared PROPERTIES
  OUTPUT_NAME ringlet
  LIBRARY_OUTPUT_DIRECTORY "${package}/lib")
set_source_files_properties(src/cli/arguments.cpp PROPERTIES
  COMPILE_DEFINITIONS RINGLET_VERSION="${PROJECT_VERSION}")
# These two are mostly templates that run once: optimising them would only slow the build.
set_source_files_properties(src/cli/arguments.cpp src/cli/json.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(ringlet_cli src/cli/main.cpp)
target_include_directories(ringlet_cli PRIVATE src)
target_link_libraries(ringlet_cli PRIVATE ringlet_shared)
set_target_properties(ringlet_cli PROPERTIES
  OUTPUT_NAME ringlet
  RUNTIME_OUTPUT_DIRECTORY "${package}/bin")

install(TARGETS ringlet_shared ringlet_cli LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY "${RINGLET_DEPS}/licenses" DESTINATION share)

if(SKBUILD OR RINGLET_PYTHON)
  add_subdirectory(python)
endif()
