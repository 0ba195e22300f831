# Everything is linked from archives, so that the installed tree needs only glibc. Conda-forge and some distributions
# have no archives.
option(CUDARR_SHARED_LIBRARIES "Link shared libraries, which must then stay where they are" OFF)

# cudarr_library(NAME header [library...] [NEEDS archive...]): makes lib::NAME. A shared library brings its own needs.
function(cudarr_library name header)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" NEEDS)
  find_path(${name}_INCLUDE ${header} REQUIRED)
  add_library(lib::${name} INTERFACE IMPORTED)
  target_include_directories(lib::${name} INTERFACE ${${name}_INCLUDE})
  if(CUDARR_SHARED_LIBRARIES)
    foreach(library ${arg_UNPARSED_ARGUMENTS})
      find_library(${library}_LIBRARY ${library} REQUIRED)
      cmake_path(GET ${library}_LIBRARY PARENT_PATH directory)
      target_link_libraries(lib::${name} INTERFACE ${${library}_LIBRARY})
      target_link_options(lib::${name} INTERFACE "LINKER:-rpath,${directory}")
    endforeach()
    return()
  endif()
  foreach(archive ${arg_UNPARSED_ARGUMENTS} ${arg_NEEDS})
    find_library(${archive}_ARCHIVE lib${archive}.a REQUIRED)
    target_link_libraries(lib::${name} INTERFACE ${${archive}_ARCHIVE})
  endforeach()
endfunction()

cudarr_library(capnp capnp/message.h capnp kj)
cudarr_library(zstd zstd.h zstd)
cudarr_library(xxhash xxhash.h xxhash)
cudarr_library(zlib zlib.h z)
cudarr_library(minizip minizip/unzip.h minizip NEEDS z)
cudarr_library(sqlite sqlite3.h sqlite3)
cudarr_library(elfutils elfutils/libdw.h dw elf NEEDS z lzma bz2 zstd)
cudarr_library(edit histedit.h edit NEEDS tinfo bsd md)
cudarr_library(cli11 CLI/CLI.hpp)
cudarr_library(json nlohmann/json.hpp)
if(NOT DEFINED CUDARR_TESTS OR CUDARR_TESTS)
  cudarr_library(gtest gtest/gtest.h gtest_main gmock gtest)
endif()

# The recorder is compiled against the headers of CUDA 13.1, whichever toolkit and driver it later runs with. Other
# releases of cudadebugger.h lack names that it uses, or give them to functions that driver 580 does not have.
function(validate_cuda_headers result directory)
  cmake_path(APPEND directory cuda.h OUTPUT_VARIABLE header)
  file(STRINGS ${header} version REGEX "^#define CUDA_VERSION 13010$")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(cuda_include cuda.h NO_CACHE VALIDATOR validate_cuda_headers
          HINTS ${PROJECT_SOURCE_DIR}/.tools/cuda $ENV{CUDA_HOME} /usr/local/cuda
          PATH_SUFFIXES targets/x86_64-linux/include include)
# A toolkit keeps the other two in extras/, which is beside include/ and targets/.
set(cuda_extras ${cuda_include}/../extras ${cuda_include}/../../../extras)
find_path(cuda_debugger_include cudadebugger.h NO_CACHE NO_DEFAULT_PATH PATHS ${cuda_include} ${cuda_extras}
          PATH_SUFFIXES Debugger/include)
find_path(cupti_include cupti_activity.h NO_CACHE NO_DEFAULT_PATH PATHS ${cuda_include} ${cuda_extras}
          PATH_SUFFIXES CUPTI/include)
include(CMakeDependentOption)
cmake_dependent_option(CUDARR_RECORDER "Build cudarr record" ON "cuda_include;cuda_debugger_include;cupti_include" OFF)
if(CUDARR_RECORDER)
  add_library(lib::cuda_headers INTERFACE IMPORTED)
  # As system headers they would come after those of a toolkit in CPATH.
  set_target_properties(lib::cuda_headers PROPERTIES SYSTEM OFF)
  target_include_directories(lib::cuda_headers INTERFACE ${cuda_include} ${cuda_debugger_include} ${cupti_include})
elseif(NOT (cuda_include AND cuda_debugger_include AND cupti_include))
  message(NOTICE "Building without `cudarr record`, which needs cuda.h, cudadebugger.h and cupti_activity.h of CUDA "
                 "13.1. `./dev build` installs them beside any other toolkit.")
endif()
