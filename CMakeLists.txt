cmake_minimum_required(VERSION 3.20...4.0)
project(bale LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

# All but the bindings is a library of its own, so that including a Python header there fails to compile.
file(GLOB_RECURSE native_sources CONFIGURE_DEPENDS src/core/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS src/core/python/*.cpp)
list(REMOVE_ITEM native_sources ${binding_sources})

add_library(native STATIC ${native_sources})
target_include_directories(native PUBLIC src/core)
target_compile_options(native PUBLIC -Wall -Wextra)

nanobind_add_module(_core NOMINSIZE NOSTRIP NB_DOMAIN bale NB_SUPPRESS_WARNINGS ${binding_sources})
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # A record takes hundreds of calls into Python, and this spares each a jump.
  target_compile_options(_core PRIVATE -fno-plt)
endif()
target_link_libraries(_core PRIVATE native Python::NumPy)
install(TARGETS _core LIBRARY DESTINATION bale)
