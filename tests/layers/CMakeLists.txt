add_test(NAME include_order COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_includes.py)
