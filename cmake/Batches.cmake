# Compiles a target's sources fifty at a time, since the templates that they share cost more than
# their own code. A batch keeps to one folder, unless ACROSS_FOLDERS is given. Names in unnamed
# namespaces must differ within the folder, or then within the target.
function(compile_in_batches target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    set(folder all)
    if(NOT "ACROSS_FOLDERS" IN_LIST ARGN)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
      string(MAKE_C_IDENTIFIER "${folder}" folder)
    endif()
    list(LENGTH in_${folder} earlier)
    list(APPEND in_${folder} "${source}")
    math(EXPR batch "${earlier} / 50")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

  # Built only on request. It puts each file in compile_commands.json, for clang-tidy and editors.
  add_library(${target}_by_file OBJECT EXCLUDE_FROM_ALL ${sources})
  foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
    set_property(TARGET ${target}_by_file
      PROPERTY ${property} $<TARGET_PROPERTY:${target},${property}>)
  endforeach()
  # That copy forgets which folders are SYSTEM.
  set(installed "/site-packages/|/_deps/|/include/python3|^/usr/(lib|include)/")
  target_include_directories(${target}_by_file SYSTEM
    PRIVATE "$<FILTER:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,INCLUDE,${installed}>")
endfunction()
