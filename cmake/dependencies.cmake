# Every third-party library is used header-only, at the version pinned in headers.txt.
set(RINGLET_DEPS_DIR "${PROJECT_SOURCE_DIR}/.deps" CACHE PATH "Header cache; copy it to build offline")
set(pins "${CMAKE_CURRENT_LIST_DIR}/headers.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${pins}")
file(SHA256 "${pins}" hash)
string(SUBSTRING "${hash}" 0 12 hash)
set(RINGLET_DEPS "${RINGLET_DEPS_DIR}/${hash}")

function(ringlet_fetch_headers)
  file(LOCK "${RINGLET_DEPS_DIR}" DIRECTORY GUARD FUNCTION)
  if(EXISTS "${RINGLET_DEPS}")
    return()
  endif()
  message(STATUS "Fetching third-party headers into ${RINGLET_DEPS}")
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  set(python "${Python_EXECUTABLE}")
  set(tmp "${RINGLET_DEPS_DIR}/staging")
  file(REMOVE_RECURSE "${tmp}")
  if(NOT SKBUILD) # pip has already installed the build requirements
    file(READ "${PROJECT_SOURCE_DIR}/pyproject.toml" pyproject)
    string(REGEX MATCH "py-rattler==[0-9.]+" rattler "${pyproject}")
    execute_process(COMMAND "${python}" -m venv "${tmp}/venv" COMMAND_ERROR_IS_FATAL ANY)
    set(python "${tmp}/venv/bin/python")
    execute_process(COMMAND "${python}" -m pip install -q "${rattler}" COMMAND_ERROR_IS_FATAL ANY)
  endif()
  execute_process(COMMAND "${python}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch_headers.py"
                          "${pins}" "${tmp}/out" COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME "${tmp}/out" "${RINGLET_DEPS}") # a failed fetch leaves no half-filled cache
  file(REMOVE_RECURSE "${tmp}")
endfunction()
if(NOT EXISTS "${RINGLET_DEPS}")
  ringlet_fetch_headers()
endif()

add_library(ringlet_deps INTERFACE)
target_include_directories(ringlet_deps SYSTEM INTERFACE
  "${RINGLET_DEPS}/include" "${RINGLET_DEPS}/include/onnxruntime/core/session")
target_compile_definitions(ringlet_deps INTERFACE XXH_INLINE_ALL HWY_HEADER_ONLY HWY_STATIC_DEFINE)
