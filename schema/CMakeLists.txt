cudarr_layer(schema USES sass LIBRARIES lib::capnp lib::zstd lib::xxhash lib::minizip)

find_program(CAPNP capnp REQUIRED)
find_program(CAPNP_CXX capnpc-c++ REQUIRED)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/trace.capnp.h
  BYPRODUCTS ${generated}/trace.capnp.c++
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND ${CAPNP} compile -I${capnp_INCLUDE} -o${CAPNP_CXX}:${generated} trace.capnp
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS trace.capnp
  VERBATIM)
target_sources(cudarr_schema PRIVATE ${generated}/trace.capnp.h)
target_include_directories(cudarr_schema SYSTEM PRIVATE ${generated})
