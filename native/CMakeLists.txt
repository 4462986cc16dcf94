cmake_minimum_required(VERSION 3.19)

# The shim is loaded into other people's images, so it is built by Zig's C compiler, which can aim
# at an old glibc. Sanitizers and warnings come from the system's compiler instead.
option(GPUWARDEN_PORTABLE "Build for glibc 2.17, with the ziglang of Python_EXECUTABLE" OFF)
if(GPUWARDEN_PORTABLE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0], end='')"
    OUTPUT_VARIABLE zig_folder COMMAND_ERROR_IS_FATAL ANY)
  set(CMAKE_C_COMPILER ${zig_folder}/zig cc -target x86_64-linux-gnu.2.17)
  set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
endif()
project(gpuwarden_native C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(GPUWARDEN_NATIVE_DIR gpuwarden/_native)
set(GPUWARDEN_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
# Off for users, so that a newer compiler's new warning cannot break an install.
option(GPUWARDEN_WERROR "Fail on compiler warnings" OFF)

find_package(Threads REQUIRED)
include_directories(include)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes)
if(GPUWARDEN_WERROR)
  add_compile_options(-Werror)
endif()
if(GPUWARDEN_SANITIZE)
  add_compile_options(-g -fsanitize=${GPUWARDEN_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${GPUWARDEN_SANITIZE})
endif()

add_subdirectory(pacer)
add_subdirectory(sched)
add_subdirectory(shim)
add_subdirectory(sim)

# Not native, but this is how files from outside the Python package get into it.
install(DIRECTORY ../grafana/ DESTINATION ${GPUWARDEN_NATIVE_DIR}/grafana
  PATTERN generator EXCLUDE PATTERN token EXCLUDE PATTERN .env EXCLUDE)
install(DIRECTORY ../systemd DESTINATION ${GPUWARDEN_NATIVE_DIR})
