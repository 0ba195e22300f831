cudarr_layer(report USES analysis LIBRARIES lib::json OPTIONS $<$<CONFIG:Release>:-O1>)

file(GLOB page_parts CONFIGURE_DEPENDS page/*.html page/*.css page/*.js)
set(page_shell ${CMAKE_CURRENT_BINARY_DIR}/page_shell.cpp)
add_custom_command(
  OUTPUT ${page_shell}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page_shell} -P ${CMAKE_CURRENT_SOURCE_DIR}/page/shell.cmake
  DEPENDS ${page_parts} page/shell.cmake
  VERBATIM)
target_sources(cudarr_report PRIVATE ${page_shell})
