set(installed /usr/local/lib/gpuwarden)
add_compile_definitions(GW_INSTALLED="${installed}")

# The auditor runs before the C library and any sanitizer, and links to neither.
add_library(audit OBJECT audit.c inspect.c restart.c)
target_compile_options(audit PRIVATE
  -fPIC -ffreestanding -fno-builtin -fno-stack-protector -fno-sanitize=all)
if(GPUWARDEN_PORTABLE) # Zig's compiler does not pass on -z initfirst.
  set(linker ${zig_folder}/zig ld.lld)
else()
  set(linker ${CMAKE_LINKER})
endif()
set(auditor ${CMAKE_CURRENT_BINARY_DIR}/libgpuwarden-audit.so)
add_custom_command(OUTPUT ${auditor}
  COMMAND ${linker} -shared --strip-debug -z defs -z now -z relro -z noexecstack -z initfirst
    $<TARGET_OBJECTS:audit> -o ${auditor}
  DEPENDS audit $<TARGET_OBJECTS:audit> COMMAND_EXPAND_LISTS)
add_custom_target(gpuwarden-audit ALL DEPENDS ${auditor})
install(FILES ${auditor} DESTINATION ${GPUWARDEN_NATIVE_DIR})

# A front is linked to an empty library, for the sake of its name. See names.h.
file(CONFIGURE OUTPUT empty.c CONTENT "")
function(front kind name)
  add_library(gpuwarden-real-${kind} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  add_library(gpuwarden-${kind} SHARED front.c host.c)
  set_target_properties(gpuwarden-${kind} PROPERTIES NO_SONAME ON SKIP_BUILD_RPATH ON)
  target_include_directories(gpuwarden-${kind} PRIVATE ..)
  target_link_libraries(gpuwarden-${kind} PRIVATE gpuwarden-real-${kind} ${CMAKE_DL_LIBS})
  target_link_options(gpuwarden-${kind} PRIVATE
    LINKER:-soname,${name} LINKER:--no-as-needed LINKER:-Bsymbolic LINKER:-z,now LINKER:-z,nodelete)
  # With no auditor, as under `install --host`, the driver is found there.
  target_link_options(gpuwarden-${kind} PRIVATE
    LINKER:-rpath,${installed}/host/real LINKER:--enable-new-dtags)
  if(NOT GPUWARDEN_PORTABLE) # It writes to its symbols, so they need a page with no code, as in lld.
    target_link_options(gpuwarden-${kind} PRIVATE LINKER:-z,separate-code)
  endif()
  install(TARGETS gpuwarden-${kind} LIBRARY DESTINATION ${GPUWARDEN_NATIVE_DIR})
endfunction()
front(cuda libcuda.so.1)
front(nvml libnvidia-ml.so.1)
target_compile_definitions(gpuwarden-nvml PRIVATE FOR_NVML)
