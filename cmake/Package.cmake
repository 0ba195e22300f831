# What is installed beside the programs, and the tarball and .deb that `./dev package` makes of it all.
set(generated ${PROJECT_BINARY_DIR}/share)
set(kinds man bash zsh)
set(paths man/man1/cudarr.1 bash-completion/completions/cudarr zsh/vendor-completions/_cudarr)
foreach(kind path IN ZIP_LISTS kinds paths)
  cmake_path(GET path PARENT_PATH directory)
  file(MAKE_DIRECTORY ${generated}/${directory})
  add_custom_command(OUTPUT ${generated}/${path} COMMAND cudarr --generate ${kind} > ${generated}/${path} DEPENDS cudarr
                     VERBATIM)
  install(FILES ${generated}/${path} DESTINATION share/${directory})
endforeach()
list(TRANSFORM paths PREPEND ${generated}/)
add_custom_target(manual ALL DEPENDS ${paths})

install(FILES LICENSE CHANGELOG.md DESTINATION share/doc/cudarr)
install(FILES README.md DESTINATION share/doc/cudarr OPTIONAL)
install(DIRECTORY docs DESTINATION share/doc/cudarr)

# Linked with shared libraries, the program would run only beside those very files.
if(CUDARR_SHARED_LIBRARIES)
  return()
endif()

# The terms of the libraries that are linked in.
foreach(package libcapnp-dev libzstd-dev libxxhash-dev libminizip-dev zlib1g-dev libsqlite3-dev libdw-dev liblzma-dev
                libbz2-dev libedit-dev libncurses-dev libbsd-dev libmd-dev libcli11-dev nlohmann-json3-dev)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION share/doc/cudarr/third-party RENAME ${package} OPTIONAL)
endforeach()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
set(CPACK_PACKAGE_FILE_NAME cudarr-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The cudarr authors")
set(CPACK_PACKAGE_DESCRIPTION "One run of an unchanged CUDA program gives a small file that says what went
wrong and where the bad value came from. Anyone can step through that file,
backwards too, without a GPU.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
