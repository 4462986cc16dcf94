# For kube-scheduler's --config: how to choose among nodes. A pod picks a profile by its
# schedulerName. To give one to pods that name none, call it default-scheduler and drop the first.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf # Where kubeadm keeps it.
profiles:
  # As it comes, it scores by CPU and memory, and only checks that the GPU resources fit.
  - schedulerName: default-scheduler

  # The fullest node that fits, which keeps others free for large pods or for scaling down.
  - schedulerName: gpu-binpack
    plugins: &outweigh-other-scores
      score:
        enabled:
          - {name: NodeResourcesFit, weight: 10}
    pluginConfig: &fullest
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            # A GPU resource counts only for a pod that asks for it.
            resources: &resources
              - {name: cpu, weight: 1}
              - {name: memory, weight: 1}
              - {name: nvidia.com/gpu, weight: 2}
              - {name: nvidia.com/gpucores, weight: 10}
              - {name: nvidia.com/gpumem, weight: 10}
              - {name: nvidia.com/gpumem-percentage, weight: 10}
              - {name: volcano.sh/vgpu-number, weight: 2}
              - {name: volcano.sh/vgpu-cores, weight: 10}
              - {name: volcano.sh/vgpu-memory, weight: 10}
              - {name: volcano.sh/vgpu-memory-percentage, weight: 10}
              - {name: volcano.sh/gpu-core.percentage, weight: 10}
              - {name: volcano.sh/gpu-mem.128Mi, weight: 10}

  # The emptiest node, which leaves each pod the most idle time to borrow.
  - schedulerName: gpu-spread
    plugins: *outweigh-other-scores
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: LeastAllocated
            resources: *resources

  # For pods that name a scheduler which the cluster does not have. They get no queues or gangs.
  # Delete the line of any that it does have, or two schedulers will race for the same pods.
  - {schedulerName: volcano, plugins: *outweigh-other-scores, pluginConfig: *fullest}
  - {schedulerName: hami-scheduler, plugins: *outweigh-other-scores, pluginConfig: *fullest}
  - {schedulerName: kai-scheduler, plugins: *outweigh-other-scores, pluginConfig: *fullest}
