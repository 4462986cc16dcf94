add_executable(gw-sched dispatch.c groups.c main.c meter.c policy.c roster.c tenants.c)
install(TARGETS gw-sched RUNTIME DESTINATION ${GPUWARDEN_NATIVE_DIR})
