# The crates of bindings/rust, linked with this build's library.
if(LIBOPTIM_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

set(environment
  CARGO_TARGET_DIR=${PROJECT_BINARY_DIR}/rust LIBOPTIM_LIB_DIR=${PROJECT_BINARY_DIR}
  LIBOPTIM_BUILD_DIR=${PROJECT_BINARY_DIR} CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER})
set(skipped 77)

# `needs` lists what require.sh must find, or else the test is skipped.
function(add_rust_test name labels needs)
  add_test(NAME rust.${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/require.sh ${needs} -- ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/bindings/rust)
  set_tests_properties(rust.${name} PROPERTIES
    LABELS "${labels}" ENVIRONMENT "${environment}" RESOURCE_LOCK cargo TIMEOUT 1800
    SKIP_RETURN_CODE ${skipped} COST 200)  # The cost of them all, since they take turns.
endfunction()

# Any other choice of packages or features would compile candle again.
set(everything --locked --workspace --all-features)
file(GLOB consumer_sources CONFIGURE_DEPENDS consumer/src/bin/*.rs)

add_rust_test(tests rust cargo cargo test ${everything} --no-fail-fast)
add_rust_test(bindings "rust;extended" "cargo;libclang" cargo test ${everything} --test bindings -- --ignored)
# Every other test with #[ignore], so that none goes unrun.
if(TARGET cuda_stand_in AND cuda IN_LIST LIBOPTIM_GPUS)
  add_rust_test(ignored rust cargo
    ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_stand_in>
    cargo test ${everything} -- --ignored --skip bindings_match_the_header)
endif()
add_rust_test(programs "rust;extended" cargo
  ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
add_rust_test(rustfmt "rust;lint" rustfmt cargo fmt --all --check -- ${consumer_sources})
add_rust_test(clippy "rust;lint" clippy cargo clippy ${everything} --all-targets -- -D warnings)
add_rust_test(rustdoc "rust;lint" cargo
  ${CMAKE_COMMAND} -E env RUSTDOCFLAGS=-Dwarnings cargo doc ${everything} --no-deps)
set_tests_properties(rust.rustdoc PROPERTIES FIXTURES_SETUP rust_pages)  # abi.rust reads them.
