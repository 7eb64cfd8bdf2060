# Defines ringlet::build_fingerprint, a hash of every source that has a say in what is compiled.
# Stored programs are reused only by a build with the same one. It has a generated file to itself,
# so a change costs one line's compilation.
if(CMAKE_SCRIPT_MODE_FILE)
  set(hashes "")
  foreach(input IN LISTS inputs)
    file(SHA256 "${input}" hash)
    string(APPEND hashes "${hash}")
  endforeach()
  string(SHA256 hash "${hashes}")
  string(SUBSTRING "${hash}" 0 32 hash)
  file(WRITE "${output}"
    "namespace ringlet {\nextern const char* const build_fingerprint = \"${hash}\";\n}\n")
  return()
endif()

block()
  file(GLOB_RECURSE inputs CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" src/*)
  list(FILTER inputs EXCLUDE REGEX "^src/(cli|preload|provider|tools)/|/\\.|~$")
  list(APPEND inputs cmake/headers.txt)
  set(output "${PROJECT_BINARY_DIR}/fingerprint.cpp")
  add_custom_command(OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-Dinputs=${inputs}" "-Doutput=${output}" -P "${CMAKE_CURRENT_LIST_FILE}"
    DEPENDS ${inputs} "${CMAKE_CURRENT_LIST_FILE}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Hashing the sources"
    VERBATIM)
  add_library(ringlet_fingerprint OBJECT "${output}")
endblock()
