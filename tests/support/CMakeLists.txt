add_library(cudarr_test_support STATIC child.cpp paths.cpp)
target_compile_definitions(cudarr_test_support PRIVATE CUDARR_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                       CUDARR_BINARY_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(cudarr_test_support PUBLIC cudarr_common)
