set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_compile_options(-O0)

add_executable(fuzzer fuzz.cpp)
target_link_libraries(fuzzer PRIVATE cudarr_cli cudarr_test_support)
add_dependencies(fuzzer cudarr)
add_test(NAME fuzz COMMAND fuzzer all 20 0)

# The part of two layers' tests that ./dev fuzz needs.
add_executable(damage_tests EXCLUDE_FROM_ALL ../replayer/damage_test.cpp ../cli/input_test.cpp)
set_target_properties(damage_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(damage_tests PRIVATE cudarr_replayer cudarr_test_support lib::gtest)
add_dependencies(damage_tests cudarr)
