# Defines ringlet_re2: RE2, compiled from the package whose hash is in sources.txt.
set(source_pins "${CMAKE_CURRENT_LIST_DIR}/sources.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source_pins}")
file(SHA256 "${source_pins}" hash)
string(SUBSTRING "${hash}" 0 12 hash)
set(RINGLET_RE2 "${RINGLET_DEPS_DIR}/re2-${hash}")

function(ringlet_fetch_re2)
  file(LOCK "${RINGLET_DEPS_DIR}" DIRECTORY GUARD FUNCTION)
  if(EXISTS "${RINGLET_RE2}")
    return()
  endif()
  message(STATUS "Fetching RE2 into ${RINGLET_RE2}")
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  set(tmp "${RINGLET_DEPS_DIR}/staging")
  file(REMOVE_RECURSE "${tmp}")
  # The path of a build that pip has isolated would hide the new environment's own pip.
  set(run "${CMAKE_COMMAND}" -E env --unset=PYTHONPATH)
  execute_process(COMMAND ${run} "${Python_EXECUTABLE}" -m venv "${tmp}/venv" COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${run} "${tmp}/venv/bin/python" -m pip download -q --no-deps
                          -r "${source_pins}" -d "${tmp}" COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB archive "${tmp}/*.tar.gz")
  file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${tmp}" PATTERNS "*/third_party/re2" "*/LICENSE")
  file(GLOB sources "${tmp}/*/third_party/re2")
  file(COPY "${sources}/re2" "${sources}/util" DESTINATION "${tmp}/out/include"
    PATTERN testing EXCLUDE PATTERN fuzzing EXCLUDE)
  # The package has the terms, and the two files name the holders.
  file(COPY "${sources}/../../LICENSE" "${sources}/re2/re2.h" "${sources}/util/utf.h"
    DESTINATION "${tmp}/out/licenses/re2")
  file(RENAME "${tmp}/out" "${RINGLET_RE2}")
  file(REMOVE_RECURSE "${tmp}")
endfunction()
if(NOT EXISTS "${RINGLET_RE2}")
  ringlet_fetch_re2()
endif()

add_library(ringlet_re2 OBJECT "${CMAKE_CURRENT_LIST_DIR}/re2.cpp")
target_include_directories(ringlet_re2 SYSTEM PUBLIC "${RINGLET_RE2}/include")
target_compile_definitions(ringlet_re2 PRIVATE NDEBUG)
target_compile_options(ringlet_re2 PRIVATE -O1 -g0)
