cmake_minimum_required(VERSION 3.25)
project(ringlet VERSION 0.1.0 LANGUAGES CXX)

option(RINGLET_TESTS "Build the C++ tests" OFF)
option(RINGLET_PYTHON "Build the Python module, which needs nanobind" ${RINGLET_TESTS})
option(RINGLET_BENCHMARKS "Build the kernel benchmarks" OFF)
option(RINGLET_NATIVE_ONLY "Compile kernels for this machine alone, which builds faster" OFF)
option(RINGLET_SYSTEM_LIBRARIES "Find the libraries on this system, and download nothing" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The kernels are vectorised by hand, so -O3 would only lengthen the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(RINGLET_CCACHE ccache)
if(RINGLET_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, other checkouts and `pip install .` get the same objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    "${RINGLET_CCACHE}")
endif()

string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" Release is_release)
option(RINGLET_UNITY "Compile each folder as one file: a quicker build, but slower edits" ${is_release})

include(cmake/dependencies.cmake)
find_package(Threads REQUIRED)

add_library(ringlet_options INTERFACE)
target_include_directories(ringlet_options INTERFACE src include)
target_compile_options(ringlet_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-math-errno
  # a * b + c rounds twice on every target. A kernel that wants one rounding asks for it.
  -ffp-contract=off
  # GCC spends a tenth of its time collecting garbage that it has room for.
  $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess --param=ggc-min-heapsize=1000000>)
target_compile_definitions(ringlet_options INTERFACE RINGLET_VERSION="${PROJECT_VERSION}")
target_link_libraries(ringlet_options INTERFACE ringlet_deps Threads::Threads ${CMAKE_DL_LIBS})
if(RINGLET_NATIVE_ONLY)
  target_compile_definitions(ringlet_options INTERFACE HWY_COMPILE_ONLY_STATIC)
  target_compile_options(ringlet_options INTERFACE -march=native)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    # Unoptimised and instrumented, GCC 12 cannot fold the immediates of AVX-512's intrinsics.
    target_compile_options(ringlet_options INTERFACE $<$<CONFIG:Debug>:-mno-avx512f>)
  endif()
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Every such processor has NEON. The kernels keep vectors in arrays, which SVE's cannot be.
  target_compile_definitions(ringlet_options INTERFACE
    HWY_COMPILE_ONLY_STATIC HWY_DISABLED_TARGETS=HWY_ALL_SVE)
  target_compile_options(ringlet_options INTERFACE -Wno-psabi)
endif()

# A folder uses only those before it in this list.
include(cmake/layers.cmake)
ringlet_add_layer(support hot)
if(NOT RINGLET_SYSTEM_LIBRARIES)
  target_include_directories(ringlet_support SYSTEM PRIVATE "${RINGLET_RE2}/include")
endif()
if(CMAKE_BUILD_TYPE STREQUAL Quick)
  ringlet_add_layer(ir cold)
else()
  ringlet_add_layer(ir hot)
endif()
ringlet_add_layer(reference hot)
ringlet_add_layer(onnx cold ops classical edit)
ringlet_add_layer(passes cold)
ringlet_add_layer(runtime hot)
ringlet_add_layer(lower cold)
ringlet_add_layer(cpu hot conv depth_first elementwise gemm indexing loops sampling)
ringlet_add_layer(gpu cold kernels drivers)
ringlet_add_layer(api hot c)
ringlet_add_layer(tools cold)
ringlet_add_layer(provider cold exec)
ringlet_add_layer(cli cold)
# The reference's plain loops fold constants, so they are worth vectorising.
target_compile_options(ringlet_reference PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)

if(CMAKE_BUILD_TYPE STREQUAL Debug)
  # Precompiled, fmt's pragma leaves GCC expecting to fold intrinsics' immediates, which it cannot.
  set_source_files_properties(src/cpu/strided.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()

include(cmake/embed.cmake)
include(cmake/fingerprint.cmake)
include(cmake/package.cmake)

if(RINGLET_BENCHMARKS)
  file(GLOB programs CONFIGURE_DEPENDS bench/kernels/*.cpp)
  foreach(program IN LISTS programs)
    cmake_path(GET program STEM name)
    add_executable(bench_${name} ${program})
    target_link_libraries(bench_${name} PRIVATE ringlet_static)
  endforeach()
endif()

if(RINGLET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
