add_test(NAME frozen_traces COMMAND sha256sum --check --quiet frozen.sha256 WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
