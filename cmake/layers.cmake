# How a part of Ringlet is compiled: its optimisation, its precompiled header, and its unity files.

# Nearly all of a small file's time goes on the standard library. A precompiled header suits one
# level of optimisation, so there is one for each kind of code:
#   hot     what a run spends time in, and the IR, which compiling spends most of its time in
#   cold    what runs once for each node or each load
#   plain   tests, which take longer to optimise than that saves
set(ringlet_flags_hot $<$<CONFIG:Quick>:-O2>)
set(ringlet_flags_cold $<$<CONFIG:Release>:-O1>)
set(ringlet_flags_plain $<$<CONFIG:Release>:-O0>)
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(heat hot cold plain)
  add_library(ringlet_${heat} OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
  target_link_libraries(ringlet_${heat} PRIVATE ringlet_options)
  target_compile_options(ringlet_${heat} PRIVATE ${ringlet_flags_${heat}})
  target_precompile_headers(ringlet_${heat} PRIVATE "${CMAKE_CURRENT_LIST_DIR}/precompiled.hpp")
endforeach()

function(ringlet_compile_as target heat)
  target_link_libraries(${target} PRIVATE ringlet_options)
  target_compile_options(${target} PRIVATE ${ringlet_flags_${heat}})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE) # The header suits -fPIC, but not -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
  target_precompile_headers(${target} REUSE_FROM ringlet_${heat})
endfunction()

# With RINGLET_UNITY a target compiles as one file, and each of the named subfolders as another.
# That is several times quicker, but file-local names must then be unique within each.
function(ringlet_unify target)
  if(NOT RINGLET_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    set(group all)
    foreach(folder IN LISTS ARGN)
      if(source MATCHES "/${folder}/")
        set(group ${folder})
      endif()
    endforeach()
    # A SIMD file includes itself once for each of its instruction sets, and so must stand alone.
    file(STRINGS "${source}" includes_itself REGEX "simd/dispatch\\.hpp")
    if(NOT includes_itself)
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# A folder of src/ as objects, which wait for no other folder's.
function(ringlet_add_layer layer heat)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${layer}/*.cpp")
  add_library(ringlet_${layer} OBJECT ${sources})
  ringlet_compile_as(ringlet_${layer} ${heat})
  ringlet_unify(ringlet_${layer} ${ARGN})
endfunction()
