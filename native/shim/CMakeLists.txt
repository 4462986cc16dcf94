add_library(gpuwarden-shim SHARED
  account.c context.c costs.c dlsym.c driver.c gate.c hooks.c lane.c link.c)
target_link_libraries(gpuwarden-shim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(gpuwarden-shim PRIVATE
  LINKER:-Bsymbolic LINKER:-z,now LINKER:-z,nodelete)
install(TARGETS gpuwarden-shim LIBRARY DESTINATION ${GPUWARDEN_NATIVE_DIR})
