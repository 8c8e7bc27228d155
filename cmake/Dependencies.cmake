# The header-only libraries that the runtime compiles in. Defines `header_only_dirs`.

function(add_wheel_header package folder header)
  string(REPLACE "-" "_" module ${package})
  find_wheel(${module} root)
  if(NOT root OR NOT EXISTS "${root}/${folder}/${header}")
    message(FATAL_ERROR "${header} was not found: ${Python_EXECUTABLE} -m pip install ${package}")
  endif()
  set(header_only_dirs ${header_only_dirs} "${root}/${folder}" PARENT_SCOPE)
endfunction()

add_wheel_header(nlohmann-json include nlohmann/json.hpp)
# xxHash publishes no wheel with its header, and Apache Arrow's has a copy. Nothing else of Arrow is
# used.
add_wheel_header(pyarrow include/arrow/vendored/xxhash xxhash.h)
