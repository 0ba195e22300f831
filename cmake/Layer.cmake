# cudarr_layer(NAME [USES layer...] [LIBRARIES lib::x...] [EXCLUDE regex] [SEPARATE_UNITS directory...]
#              [OPTIONS option...])
#
# Makes the library cudarr_NAME from the sources under NAME/, and the program NAME_tests from tests/NAME/. That program
# links the entire layer and only the layers below it, so a dependency that points upwards does not link.
#
# Most of a file's compile time goes to the standard headers and their templates. So a layer is one translation unit,
# apart from its SEPARATE_UNITS, and a name that is local to a file must be unique in its unit.
function(cudarr_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCLUDE" "USES;LIBRARIES;SEPARATE_UNITS;OPTIONS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name}/*.cpp ${PROJECT_SOURCE_DIR}/${name}/*.h)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  list(TRANSFORM arg_USES PREPEND cudarr_)
  add_library(cudarr_${name} STATIC ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
  foreach(directory ${arg_SEPARATE_UNITS})
    file(GLOB_RECURSE unit ${directory}/*.cpp)
    set_source_files_properties(${unit} PROPERTIES UNITY_GROUP ${directory})
  endforeach()
  target_compile_options(cudarr_${name} PRIVATE ${arg_OPTIONS})
  set_target_properties(cudarr_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_include_directories(cudarr_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(cudarr_${name} PUBLIC ${arg_USES} ${arg_LIBRARIES})

  file(GLOB_RECURSE tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*_test.cpp)
  if(CUDARR_TESTS AND tests)
    cudarr_tests(${name}_tests ${tests})
    target_link_libraries(${name}_tests PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,cudarr_${name}>)
  endif()
endfunction()

# cudarr_tests(NAME source...): a GoogleTest program whose tests CTest runs one by one.
function(cudarr_tests name)
  include(GoogleTest)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE cudarr_test_support lib::gtest)
  # ./dev puts there the tools that a toolkit lacks.
  set(path PATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/cuda/bin)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST TEST_PREFIX ${name}. PROPERTIES ENVIRONMENT_MODIFICATION ${path})
endfunction()
