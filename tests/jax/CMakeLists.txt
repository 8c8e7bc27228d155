if(NOT LIBOPTIM_BUILD_PYTHON)
  return()
endif()

function(add_jax_test name)
  add_test(NAME ${name} COMMAND "${Python_EXECUTABLE}" -m pytest -q ${ARGN}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES LABELS jax ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endfunction()

# XLA compiles for a second or so in each case, so the everyday run has only the rules' numbers.
set(core test_numbers.py test_optax.py test_recipe.py test_stages.py)
list(TRANSFORM core PREPEND --ignore= OUTPUT_VARIABLE without_core)
add_jax_test(jax ${core})
add_jax_test(jax.rest ${without_core} --ignore=test_user_rule.py)
mark_extended(jax.rest)
set_tests_properties(jax jax.rest PROPERTIES COST 150)
# In a process of its own, since it loads a pack.
if(LIBOPTIM_BUILD_MLIR AND TARGET optimc)
  add_jax_test(jax.user_rule test_user_rule.py)
  set_property(TEST jax.user_rule APPEND PROPERTY ENVIRONMENT OPTIMC=$<TARGET_FILE:optimc>)
  mark_extended(jax.user_rule)
endif()
