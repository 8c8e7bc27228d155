# The header-only libraries that the runtime compiles in. Defines `header_only_dirs`.

find_wheel(nlohmann_json json_root)
if(NOT EXISTS "${json_root}/include/nlohmann/json.hpp")
  message(FATAL_ERROR "json.hpp was not found: ${Python_EXECUTABLE} -m pip install nlohmann-json")
endif()

# The wheels of xxhash lack the header, so pip downloads its source archive, once for each build.
set(xxhash_version 4.1.0)
set(xxhash_sha256 c9b288e4c1f5dae54417bc8a05e6f6daf505783d916b4783f4dd2f2e7d5db486)
set(downloads "${PROJECT_BINARY_DIR}/_deps")
set(xxhash_dir "${downloads}/xxhash-${xxhash_version}/deps/xxhash")
if(NOT EXISTS "${xxhash_dir}/xxhash.h")
  file(WRITE "${downloads}/xxhash.txt" "xxhash==${xxhash_version} --hash=sha256:${xxhash_sha256}\n")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m pip download --quiet --disable-pip-version-check --no-deps
            --no-binary xxhash --no-build-isolation --requirement xxhash.txt
    WORKING_DIRECTORY "${downloads}" RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} could not download xxhash-${xxhash_version}.tar.gz. "
                        "It needs pip and setuptools, and either pip's index or PIP_NO_INDEX=1 "
                        "with that file's folder in PIP_FIND_LINKS.")
  endif()
  file(ARCHIVE_EXTRACT INPUT "${downloads}/xxhash-${xxhash_version}.tar.gz"
       DESTINATION "${downloads}" PATTERNS "*/deps/xxhash/*")
endif()

set(header_only_dirs "${json_root}/include" "${xxhash_dir}")
