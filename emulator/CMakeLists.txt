cudarr_layer(emulator USES sass OPTIONS -fno-exceptions)
if(TARGET emulator_tests)
  target_link_libraries(emulator_tests PRIVATE cudarr_test_launches cudarr_test_matrix)
endif()
