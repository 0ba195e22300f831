add_library(cudarr_probes STATIC hardware_record.cpp operands.cpp probe.cpp probe_model.cpp probe_program.cpp)
set_target_properties(cudarr_probes PROPERTIES UNITY_BUILD ON)
target_link_libraries(cudarr_probes PUBLIC cudarr_emulator lib::xxhash)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_executable(check_forms check_forms.cpp)
target_link_libraries(check_forms PRIVATE cudarr_probes)
add_executable(form_coverage form_coverage.cpp)
target_link_libraries(form_coverage PRIVATE cudarr_emulator)

cudarr_tests(forms_tests hardware_results_test.cpp recorded_steps_test.cpp)
target_link_libraries(forms_tests PRIVATE cudarr_probes cudarr_replayer)

if(CUDARR_RECORDER)
  add_executable(compare_forms compare_forms.cpp)
  target_link_libraries(compare_forms PRIVATE cudarr_probes cudarr_cubin lib::cuda_headers ${CMAKE_DL_LIBS})
endif()
