cmake_minimum_required(VERSION 3.18...3.30)
project(stackpeek LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS PROTECT_STACK ${sources})
target_include_directories(_core PRIVATE native)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE Threads::Threads)

install(TARGETS _core LIBRARY DESTINATION stackpeek)
