set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_UNITY_BUILD ON)

add_executable(planted_generate generate.cpp ../gpu/generator.cpp)
target_compile_options(planted_generate PRIVATE -O0)
target_link_libraries(planted_generate PRIVATE cudarr_common)

add_library(cudarr_test_planted STATIC comparison.cpp warp_history.cpp)
target_link_libraries(cudarr_test_planted PUBLIC cudarr_postmortem cudarr_test_support)

add_executable(planted_compare compare.cpp)
target_link_libraries(planted_compare PRIVATE cudarr_test_planted)

cudarr_tests(planted_tests comparison_test.cpp)
target_link_libraries(planted_tests PRIVATE cudarr_test_planted)
