set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_UNITY_BUILD ON)
add_compile_options(-O0)

add_library(cudarr_test_launches STATIC capture.cpp comparison_text.cpp emulated_launch.cpp loaded_kernel.cpp)
target_link_libraries(cudarr_test_launches PUBLIC cudarr_emulator cudarr_cubin cudarr_schema)

add_executable(emulate_launches emulate_launches.cpp)
target_link_libraries(emulate_launches PRIVATE cudarr_test_launches)

cudarr_tests(launches_tests launches_test.cpp)
target_link_libraries(launches_tests PRIVATE cudarr_test_launches)

add_executable(generate_kernels generate_kernels.cpp ../gpu/generator.cpp)
target_link_libraries(generate_kernels PRIVATE cudarr_common)

if(CUDARR_RECORDER)
  set(channel ${PROJECT_SOURCE_DIR}/recorder/protocol/channel.cpp)
  add_library(capture_injection MODULE injection.cpp ${channel} ${PROJECT_SOURCE_DIR}/common/format.cpp
                                       ${PROJECT_SOURCE_DIR}/common/system.cpp)
  set_target_properties(capture_injection PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_include_directories(capture_injection PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(capture_injection PRIVATE lib::cuda_headers)
  # A sanitizer's runtime cannot be brought into another program.
  target_compile_options(capture_injection PRIVATE -fno-sanitize=all)
  target_link_options(capture_injection PRIVATE -fno-sanitize=all LINKER:--exclude-libs,ALL,-z,defs,-Bsymbolic)

  add_executable(capture_launches capture_launches.cpp gpu_memory.cpp injected_program.cpp ${channel})
  target_link_libraries(capture_launches PRIVATE cudarr_test_launches)
  add_dependencies(capture_launches capture_injection)
endif()
