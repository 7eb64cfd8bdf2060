# What find_package(ringlet) reads. It lies in lib/cmake/ringlet of a wheel, an installation or a
# build tree's ringlet/, and finds the rest from there.
if(NOT TARGET ringlet::ringlet)
  get_filename_component(_ringlet_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(ringlet::ringlet SHARED IMPORTED)
  set_target_properties(ringlet::ringlet PROPERTIES
    IMPORTED_LOCATION "${_ringlet_root}/lib/libringlet.so"
    IMPORTED_SONAME @ringlet_soname@
    INTERFACE_INCLUDE_DIRECTORIES "${_ringlet_root}/include")
  unset(_ringlet_root)
endif()
