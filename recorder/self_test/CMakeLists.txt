add_executable(cudarr_self_test self_test.cpp)
target_link_libraries(cudarr_self_test PRIVATE lib::cuda_headers)
set_target_properties(cudarr_self_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cudarr)
install(TARGETS cudarr_self_test DESTINATION lib/cudarr)
