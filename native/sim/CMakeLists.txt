add_library(sim_protocol OBJECT mig.c protocol.c ranges.c)
set_target_properties(sim_protocol PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(sim_protocol PUBLIC .)

add_executable(sim_server
  server/card.c server/charges.c server/checkpoint.c server/clients.c server/contents.c
  server/control.c server/engine.c server/exports.c server/faults.c server/host_memory.c
  server/main.c server/mappings.c server/memory.c server/mig.c server/namespaces.c
  server/readings.c server/store.c)
set_target_properties(sim_server PROPERTIES OUTPUT_NAME gpuwarden-sim)
target_link_libraries(sim_server PRIVATE sim_protocol Threads::Threads)

add_executable(sim_mps mps/main.c cuda/link.c cuda/context_stack.c)
set_target_properties(sim_mps PROPERTIES OUTPUT_NAME nvidia-cuda-mps-server)
target_link_libraries(sim_mps PRIVATE sim_protocol Threads::Threads)

add_library(sim_cuda MODULE
  cuda/addresses.c cuda/array.c cuda/capture.c cuda/checkpoint.c cuda/context.c cuda/context_stack.c
  cuda/copies.c cuda/device.c cuda/entry_points.c cuda/errors.c cuda/event.c cuda/frees.c
  cuda/graph_exec.c cuda/graph_memory.c cuda/graph_nodes.c cuda/green.c cuda/host_memory.c
  cuda/ipc.c cuda/launch.c cuda/limits.c cuda/link.c cuda/memory.c cuda/module.c cuda/per_thread.c
  cuda/pointers.c cuda/pool.c cuda/pool_handles.c cuda/priority.c cuda/ptx.c cuda/stream.c
  cuda/stream_memory.c cuda/stream_words.c cuda/virtual_memory.c cuda/visible.c)
add_library(sim_nvml MODULE
  nvml/events.c nvml/gpm.c nvml/link.c nvml/mig_devices.c nvml/mig_layout.c nvml/nvml.c
  nvml/processes.c nvml/sensors.c)

function(driver_library target name)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.1)
  target_link_libraries(${target} PRIVATE sim_protocol Threads::Threads)
  # -Bsymbolic: as in the real driver, a preloaded library cannot replace what it calls or hands out.
  target_link_options(${target} PRIVATE
    LINKER:-soname,lib${name}.so.1 LINKER:-Bsymbolic LINKER:-z,nodelete)
endfunction()
driver_library(sim_cuda cuda)
driver_library(sim_nvml nvidia-ml)

add_custom_target(sim DEPENDS sim_server sim_mps sim_cuda sim_nvml)
install(TARGETS sim_server sim_mps sim_cuda sim_nvml
  DESTINATION ${GPUWARDEN_NATIVE_DIR}/sim COMPONENT sim)
