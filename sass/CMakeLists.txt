cudarr_layer(sass USES common SEPARATE_UNITS semantics OPTIONS -fno-exceptions)

# The evaluators are compiled for several instruction sets, of which sass_tests otherwise runs only the widest.
if(CUDARR_TESTS)
  foreach(instruction_set baseline avx2)
    add_test(NAME sass_tests.${instruction_set} COMMAND sass_tests --gtest_filter=Integer.*:Evaluate.*:Float*)
    set_tests_properties(sass_tests.${instruction_set} PROPERTIES ENVIRONMENT CUDARR_SIMD=${instruction_set})
  endforeach()
endif()
