cmake_minimum_required(VERSION 3.25)
project(ringlet VERSION 0.1.0 LANGUAGES CXX)

option(RINGLET_TESTS "Build the C++ tests" OFF)
option(RINGLET_PYTHON "Build the Python module, which needs nanobind" ${RINGLET_TESTS})
option(RINGLET_BENCHMARKS "Build the kernel benchmarks" OFF)
option(RINGLET_NATIVE_ONLY "Compile kernels for this machine alone, which builds faster" OFF)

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
  set(CMAKE_CXX_COMPILER_LAUNCHER "${RINGLET_CCACHE}")
endif()

string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" Release is_release)
option(RINGLET_UNITY "Compile each folder as one file: a quicker build, but slower edits" ${is_release})

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)
find_package(Threads REQUIRED)

add_library(ringlet_options INTERFACE)
target_include_directories(ringlet_options INTERFACE src)
target_compile_options(ringlet_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-math-errno)
target_link_libraries(ringlet_options INTERFACE ringlet_deps Threads::Threads)
if(RINGLET_NATIVE_ONLY)
  target_compile_definitions(ringlet_options INTERFACE HWY_COMPILE_ONLY_STATIC)
  target_compile_options(ringlet_options INTERFACE -march=native)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Every such processor has NEON. The kernels keep vectors in arrays, which SVE's cannot be.
  target_compile_definitions(ringlet_options INTERFACE
    HWY_COMPILE_ONLY_STATIC HWY_DISABLED_TARGETS=HWY_ALL_SVE)
  target_compile_options(ringlet_options INTERFACE -Wno-psabi)
elseif(NOT RINGLET_NATIVE_ONLY)
  target_compile_definitions(ringlet_options INTERFACE
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
endif()

# One static library a folder. A folder uses only those before it in this list.
set(previous ringlet_options)
foreach(layer support ir reference onnx passes runtime cpu gpu api)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${layer}/*.cpp)
  add_library(ringlet_${layer} STATIC ${sources})
  target_link_libraries(ringlet_${layer} PUBLIC ${previous})
  ringlet_unify(ringlet_${layer})
  set(previous ringlet_${layer})
  if(layer MATCHES "support|reference|runtime|cpu")
    target_compile_options(ringlet_${layer} PRIVATE $<$<CONFIG:Quick>:-O2>)
  endif()
endforeach()

# The reference's plain loops fold constants, so they are worth vectorising.
target_compile_options(ringlet_reference PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
# a * b + c rounds twice on every target. A kernel that wants one rounding asks for it.
target_compile_options(ringlet_reference PRIVATE -ffp-contract=off)
target_compile_options(ringlet_cpu PRIVATE -ffp-contract=off)

target_include_directories(ringlet_api PRIVATE include)
target_compile_definitions(ringlet_api PRIVATE RINGLET_VERSION="${PROJECT_VERSION}")

include(cmake/fingerprint.cmake)
include(cmake/package.cmake)

if(RINGLET_BENCHMARKS)
  file(GLOB programs CONFIGURE_DEPENDS bench/kernels/*.cpp)
  foreach(program IN LISTS programs)
    cmake_path(GET program STEM name)
    add_executable(bench_${name} ${program})
    target_link_libraries(bench_${name} PRIVATE ringlet_api)
  endforeach()
endif()

if(RINGLET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
