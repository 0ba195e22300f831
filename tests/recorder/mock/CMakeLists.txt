# A stand-in for the driver, and programs that use it. They are built as a user's would be, with line information.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mock)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_directory_properties(PROPERTIES LINK_OPTIONS "")
add_compile_options(-O1 -g -fno-sanitize=all)
add_link_options(-fno-sanitize=all)
link_libraries(lib::cuda_headers)
# The cache would make the paths in their line tables relative to another folder.
unset(CMAKE_CXX_COMPILER_LAUNCHER)

add_library(mock_driver SHARED driver.cpp newer_driver.cpp debugger.cpp)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_options(mock_driver PRIVATE LINKER:-Bsymbolic-functions)

add_executable(mock_program program.cpp)
target_link_libraries(mock_program PRIVATE mock_driver)
add_library(mock_torch SHARED torch_allocator.cpp)
add_executable(mock_unlogged_calls unlogged_calls.cpp)
target_link_libraries(mock_unlogged_calls PRIVATE mock_driver mock_torch)
add_executable(mock_loader loader.cpp)
add_library(mock_interposer MODULE interposer.cpp)
add_library(mock_full_disk MODULE full_disk.cpp)
add_library(mock_runtime SHARED runtime.cpp)
target_link_libraries(mock_runtime PRIVATE mock_driver)
target_compile_options(mock_runtime PRIVATE -O0)
set_target_properties(mock_runtime PROPERTIES OUTPUT_NAME cudart_mock)

add_dependencies(recorder_tests mock_program mock_loader mock_interposer mock_full_disk mock_runtime mock_unlogged_calls)
