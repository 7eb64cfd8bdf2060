# Compiles each folder of a target as one file. Nearly all of a small file's time goes on the
# standard library's templates, so this builds several times faster. It also means that file-local
# names must be unique within a folder.
function(ringlet_unify target)
  if(NOT RINGLET_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    # A SIMD file includes itself once for each instruction set, and so must stand alone.
    file(STRINGS "${source}" includes_itself REGEX "hwy/foreach_target\\.h")
    if(NOT includes_itself)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
