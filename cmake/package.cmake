# What users get: libringlet, its headers, the command and the Python package. The build tree's
# ringlet/ is laid out as the wheel's is, so the build folder serves as PYTHONPATH.
set(package "${PROJECT_BINARY_DIR}/ringlet")
set(CMAKE_INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../lib")

# The linker keeps the first copy of each inline function, so the most optimised code goes first.
set(ringlet_core_parts runtime support cpu reference ir lower gpu api passes onnx tools fingerprint
  ${ringlet_compiled_dependencies})
set(RINGLET_PLAIN_LAYERS "" CACHE STRING "Layers to take from build/release, with no sanitizer")

function(ringlet_link_core target)
  foreach(part IN LISTS ringlet_core_parts)
    if(NOT part IN_LIST RINGLET_PLAIN_LAYERS)
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:ringlet_${part}>)
    endif()
  endforeach()
  if(RINGLET_PLAIN_LAYERS)
    target_link_libraries(${target} PRIVATE "${PROJECT_SOURCE_DIR}/build/release/libringlet_static.a")
  endif()
  target_link_libraries(${target} PUBLIC ringlet_options)
endfunction()

# For tests and benchmarks, which use the C++ that the shared library hides.
add_library(ringlet_static STATIC EXCLUDE_FROM_ALL)
ringlet_link_core(ringlet_static)

add_library(ringlet_shared SHARED)
ringlet_link_core(ringlet_shared)
target_sources(ringlet_shared PRIVATE $<TARGET_OBJECTS:ringlet_provider>)
target_link_options(ringlet_shared PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
set_target_properties(ringlet_shared PROPERTIES
  OUTPUT_NAME ringlet
  LIBRARY_OUTPUT_DIRECTORY "${package}/lib")
# The C interface only grows, so this stays 1. A wheel can hold no links, and its copy is private.
set(ringlet_soname libringlet.so)
if(NOT SKBUILD)
  set_target_properties(ringlet_shared PROPERTIES SOVERSION 1)
  set(ringlet_soname libringlet.so.1)
endif()

# The command has its own copy of the library's code, so that no other host loads the command's.
add_executable(ringlet_command)
ringlet_link_core(ringlet_command)
target_sources(ringlet_command PRIVATE $<TARGET_OBJECTS:ringlet_cli>)
set_target_properties(ringlet_command PROPERTIES
  OUTPUT_NAME ringlet
  RUNTIME_OUTPUT_DIRECTORY "${package}/bin")
# These two are mostly templates that run once.
set_source_files_properties(src/cli/arguments.cpp src/tools/json.cpp PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)

# `ringlet exec` loads this into other people's programs, so it needs only the C library. Its dlsym
# must end in a tail call, in every kind of build.
add_library(ringlet_preload MODULE src/preload/preload.cpp)
target_include_directories(ringlet_preload PRIVATE src)
target_compile_options(ringlet_preload PRIVATE -Wall -Wextra -O2 -fno-exceptions -fno-sanitize=all)
target_link_options(ringlet_preload PRIVATE LINKER:--as-needed -fno-sanitize=all)
target_link_libraries(ringlet_preload PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(ringlet_preload PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}/lib")
add_dependencies(ringlet_command ringlet_preload)

install(TARGETS ringlet_shared ringlet_preload ringlet_command LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
if(NOT RINGLET_SYSTEM_LIBRARIES)
  install(DIRECTORY "${RINGLET_DEPS}/licenses" "${RINGLET_RE2}/licenses" DESTINATION share
    PATTERN doctest EXCLUDE PATTERN build-ci EXCLUDE) # None of their code is in the library.
endif()

# The headers and the CMake package, for C and C++.
file(MAKE_DIRECTORY "${package}/include")
set(header_folders "${PROJECT_SOURCE_DIR}/include/ringlet")
if(SKBUILD OR NOT RINGLET_SYSTEM_LIBRARIES)
  list(APPEND header_folders "${RINGLET_DLPACK_INCLUDE}/dlpack")
endif()
foreach(headers IN LISTS header_folders)
  cmake_path(GET headers FILENAME name)
  file(CREATE_LINK "${headers}" "${package}/include/${name}" SYMBOLIC)
  install(DIRECTORY "${headers}" DESTINATION include)
endforeach()
include(CMakePackageConfigHelpers)
configure_file(cmake/ringletConfig.cmake "${package}/lib/cmake/ringlet/ringletConfig.cmake" @ONLY)
write_basic_package_version_file("${package}/lib/cmake/ringlet/ringletConfigVersion.cmake"
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY "${package}/lib/cmake" DESTINATION lib)

if(SKBUILD OR RINGLET_PYTHON)
  add_subdirectory(python)
endif()
