cmake_minimum_required(VERSION 4.4)
project(cudarr VERSION 0.2.0 DESCRIPTION "A record-and-replay debugger for CUDA" LANGUAGES C CXX)

include(cmake/Toolchain.cmake)
include(cmake/Libraries.cmake)
include(cmake/Layer.cmake)

option(CUDARR_TESTS "Build the tests and benchmarks" ON)
if(CUDARR_TESTS)
  enable_testing()
  add_subdirectory(tests/support)
endif()

foreach(layer common sass emulator schema cubin replayer analysis postmortem query report recorder cli)
  add_subdirectory(${layer})
endforeach()

include(cmake/Package.cmake)

if(CUDARR_RECORDER)
  add_subdirectory(examples)
endif()

if(CUDARR_TESTS)
  add_subdirectory(bench)
  add_subdirectory(tests/forms)
  add_subdirectory(tests/emulator/matrix)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/launches)
  add_subdirectory(tests/layers)
  add_subdirectory(tests/page)
  add_subdirectory(tests/planted)
  add_subdirectory(tests/traces)
  if(CUDARR_RECORDER)
    add_subdirectory(tests/gpu)
    add_test(NAME toolkits COMMAND ${PROJECT_SOURCE_DIR}/tests/toolkits.sh -- -G ${CMAKE_GENERATOR}
                                   -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCUDARR_MINIMUM_GCC=${CUDARR_MINIMUM_GCC}
                                   -DCUDARR_SHARED_LIBRARIES=${CUDARR_SHARED_LIBRARIES} -DCMAKE_INCLUDE_PATH=${cuda_include})
  endif()
endif()
