# The library that is preloaded into the program. It shares a little source with the recorder, but no archive.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_library(cudarr_agent MODULE ${sources} ../protocol/channel.cpp ../protocol/source_store.cpp
                                ${PROJECT_SOURCE_DIR}/common/format.cpp ${PROJECT_SOURCE_DIR}/common/system.cpp)
set_target_properties(cudarr_agent PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(cudarr_agent PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cudarr_agent PRIVATE lib::cuda_headers)
# In every build type: dlsym must end in a tail call, and a sanitizer's runtime cannot be brought into another program.
target_compile_options(cudarr_agent PRIVATE -O2 -fno-sanitize=all -ffunction-sections -fdata-sections
                                            -ftls-model=initial-exec)
target_link_options(cudarr_agent PRIVATE -fno-sanitize=all LINKER:--gc-sections,-S,--exclude-libs,ALL,-z,defs,-z,now
                                         LINKER:-Bsymbolic,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cudarr_agent PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cudarr
                                              CXX_VISIBILITY_PRESET hidden)
install(TARGETS cudarr_agent DESTINATION lib/cudarr)
