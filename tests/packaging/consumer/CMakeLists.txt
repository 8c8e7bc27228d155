# A C project that knows liboptim only as an installed package.
cmake_minimum_required(VERSION 3.28)
project(consumer C)

find_package(liboptim ${WANTED_VERSION} REQUIRED)
foreach(library IN ITEMS optim optim_static)
  add_executable(with_${library} ${PROGRAM})
  target_link_libraries(with_${library} PRIVATE liboptim::${library} m)
endforeach()
