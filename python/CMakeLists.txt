# The extension module, which reaches libringlet through its C interface alone.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "The Python module needs nanobind in ${Python_EXECUTABLE}. "
                      "Install it, or configure with -DRINGLET_PYTHON=OFF.")
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE core.cpp)
target_link_libraries(_core PRIVATE ringlet_options ringlet_shared)
target_include_directories(_core SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_options(_core PRIVATE $<$<CONFIG:Quick>:-O2>)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
add_custom_target(ringlet_package DEPENDS _core ringlet_command)
install(TARGETS _core LIBRARY DESTINATION .)

set(source "${CMAKE_CURRENT_SOURCE_DIR}/ringlet")
file(GLOB_RECURSE files RELATIVE "${source}" CONFIGURE_DEPENDS ringlet/*.py ringlet/*.pyi ringlet/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY "${package}/${folder}")
  file(CREATE_LINK "${source}/${file}" "${package}/${file}" SYMBOLIC)
endforeach()
