add_library(gpuwarden-shim SHARED
  calls.c driver.c link.c own_cards.c pages.c
  accounts/charges.c accounts/estimate.c accounts/ledger.c accounts/readings.c
  accounts/slice.c accounts/table.c
  exports/dlsym.c exports/hooks.c exports/listener.c exports/loading.c
  gate/context.c gate/copies.c gate/costs.c gate/fences.c gate/gate.c gate/keeper.c gate/owner.c
  gate/streams.c gate/waits.c
  ../sched/dispatch.c ../sched/meter.c ../sched/policy.c
  memory/allocations.c memory/arrays.c memory/contexts.c memory/frees.c
  memory/graph_store.c memory/graphs.c memory/linear.c memory/overhead.c memory/pool_allocation.c
  memory/pools.c memory/report.c memory/room.c memory/vmm.c
  memory/processes.c memory/smi_table.c memory/utilization.c memory/view.c
  swap/blocks.c swap/crossings.c swap/door.c swap/drain.c swap/handles.c swap/host_pages.c
  swap/ipc.c swap/mover.c swap/moves.c swap/plain.c swap/pointers.c swap/pool_cache.c
  swap/regions.c swap/wake.c)
target_include_directories(gpuwarden-shim PRIVATE . ..)
target_link_libraries(gpuwarden-shim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(gpuwarden-shim PRIVATE
  LINKER:-Bsymbolic LINKER:-z,now LINKER:-z,nodelete)
if(GPUWARDEN_PORTABLE) # Calls between our files show beside a launch or a pooled allocation.
  target_compile_options(gpuwarden-shim PRIVATE -flto)
  target_link_options(gpuwarden-shim PRIVATE -flto -O3)
endif()
install(TARGETS gpuwarden-shim LIBRARY DESTINATION ${GPUWARDEN_NATIVE_DIR})
add_subdirectory(loading)
