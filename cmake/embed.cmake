# Embeds the matrix cores' kernels in the GPU layer, each file as a string of its name.
if(CMAKE_SCRIPT_MODE_FILE)
  set(code "#include <string_view>\nnamespace ringlet::gpu::kernels::embedded {\n")
  foreach(input IN LISTS inputs)
    cmake_path(GET input STEM name)
    file(READ "${input}" text)
    string(APPEND code "extern const std::string_view ${name} = R\"cuh(${text})cuh\";\n")
  endforeach()
  file(WRITE "${output}" "${code}}\n")
  return()
endif()

block()
  file(GLOB inputs CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" src/gpu/kernels/matrix/*.cuh)
  set(output "${PROJECT_BINARY_DIR}/embedded.cpp")
  add_custom_command(OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-Dinputs=${inputs}" "-Doutput=${output}" -P "${CMAKE_CURRENT_LIST_FILE}"
    DEPENDS ${inputs} "${CMAKE_CURRENT_LIST_FILE}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Embedding the kernels"
    VERBATIM)
  target_sources(ringlet_gpu PRIVATE "${output}")
endblock()
