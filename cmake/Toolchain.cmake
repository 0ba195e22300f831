# GCC 16 is the project's compiler. GPU machines often have only GCC 13, which -DCUDARR_MINIMUM_GCC=13 admits.
set(CUDARR_MINIMUM_GCC 16 CACHE STRING "The oldest GCC to accept: 16, or as low as 13")
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS CUDARR_MINIMUM_GCC)
  message(FATAL_ERROR "cudarr needs GCC ${CUDARR_MINIMUM_GCC} or newer, and found "
                      "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. ./dev build installs it.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# GCC takes a source file of a unity build for a header, where it warns of members whose types are local to the file.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-subobject-linkage)
add_link_options(-static-libstdc++ -static-libgcc)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
