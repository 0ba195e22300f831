set(left_out main)
if(NOT CUDARR_RECORDER)
  set(left_out "main|follow")
endif()
cudarr_layer(cli USES query LIBRARIES lib::cli11 lib::json lib::edit EXCLUDE "/cli/(${left_out})\\.cpp$")
target_compile_definitions(cudarr_cli PRIVATE CUDARR_VERSION="${PROJECT_VERSION}")
if(CUDARR_RECORDER)
  target_link_libraries(cudarr_cli PUBLIC cudarr_recorder)
  target_compile_definitions(cudarr_cli PRIVATE CUDARR_RECORDER)
endif()

file(GLOB page_parts CONFIGURE_DEPENDS page/*.html page/*.css page/*.js)
set(page_shell ${CMAKE_CURRENT_BINARY_DIR}/page_shell.cpp)
add_custom_command(
  OUTPUT ${page_shell}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page_shell} -P ${CMAKE_CURRENT_SOURCE_DIR}/page/shell.cmake
  DEPENDS ${page_parts} page/shell.cmake
  VERBATIM)
target_sources(cudarr_cli PRIVATE ${page_shell})

add_executable(cudarr main.cpp)
target_link_libraries(cudarr PRIVATE cudarr_cli)
install(TARGETS cudarr)
if(TARGET cli_tests)
  add_dependencies(cli_tests cudarr)
  if(CUDARR_RECORDER)
    add_dependencies(cli_tests mock_program mock_sticky_error mock_interposer)
  endif()
endif()
