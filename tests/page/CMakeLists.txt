add_executable(rename_all rename_all.cpp)
set_target_properties(rename_all PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(rename_all PRIVATE cudarr_replayer)
