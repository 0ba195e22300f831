add_executable(census census.cpp)
set_target_properties(census PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(census PRIVATE cudarr_recorder)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
cudarr_tests(gpu_tests ${tests} generator.cpp harness.cpp programs.cpp)
target_link_libraries(gpu_tests PRIVATE cudarr_query cudarr_report cudarr_test_matrix lib::json)
add_dependencies(gpu_tests cudarr catch_fault)
