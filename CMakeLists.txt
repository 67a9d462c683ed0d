# Builds the native loop, once for each width of vector. Without a C++17 compiler that has GCC's vector
# extensions nothing is built, and rrjax samples in JAX.
cmake_minimum_required(VERSION 3.18)
project(rrjax LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No C++ compiler was found, so rrjax will sample in JAX, which is slower.")
  return()
endif()
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include \"${CMAKE_SOURCE_DIR}/native/lanes.h\"\nint main() {}" HAS_VECTORS)
if(WIN32 OR NOT HAS_VECTORS)
  message(WARNING "This compiler cannot build the native loop, so rrjax will sample in JAX, which is slower.")
  return()
endif()

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB OUTPUT_STRIP_TRAILING_WHITESPACE)

function(add_build name)
  add_library(_${name} MODULE native/handlers.cpp)
  set_target_properties(_${name} PROPERTIES PREFIX "" SUFFIX ".so")
  target_include_directories(_${name} SYSTEM PRIVATE "${JAXLIB}/include")
  # None of these lets the compiler assume away a NaN, which is how a bad proposal is refused.
  target_compile_options(_${name} PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast ${ARGN})
  install(TARGETS _${name} LIBRARY DESTINATION rrjax/sampling)
endfunction()

add_build(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_build(avx2 -mavx2 -mfma)
  add_build(avx512 -mavx512f -mavx512dq -mfma)
endif()
