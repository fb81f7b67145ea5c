# Values for a GPU cluster that teams share: packing, gangs, backfill and quotas. See docs/gpu-clusters.md.

# Set these to false if the cluster has the definitions already, as it does with scheduler-plugins.
installPodGroupCRD: true
installElasticQuotaCRD: true

config:
  profiles:
    - schedulerName: berth
      plugins:
        multiPoint:
          enabled:
            - {name: Coscheduling}
            - {name: CapacityScheduling}
            - {name: Backfill}
            - {name: BestFit, weight: 5}
          disabled:
            # Coscheduling sorts the queue, and CapacityScheduling preempts.
            - {name: PrioritySort}
            - {name: DefaultPreemption}
        score:
          disabled:
            # Both pull pods towards emptier nodes.
            - {name: NodeResourcesFit}
            - {name: NodeResourcesBalancedAllocation}
      pluginConfig:
        - name: BestFit
          args:
            resources: [{name: nvidia.com/gpu}, {name: cpu}]
        # By default the replicas of a Deployment are spread over nodes. A pod's own constraints still count.
        - name: PodTopologySpread
          args: {defaultingType: List, defaultConstraints: []}
