if(TARGET optimc)
  add_test(NAME optimc COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(optimc PROPERTIES LABELS compiler ENVIRONMENT OPTIMC=$<TARGET_FILE:optimc>)
endif()
