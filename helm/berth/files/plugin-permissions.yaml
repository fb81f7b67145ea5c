# For each built-in plugin that needs permissions: its extension points, what it lists and watches, and what it writes.
# What depends on a plugin's args is in templates/_permissions.tpl.
VolumeRestrictions:
  points: [filter]
  watches: [persistentvolumeclaims]
NodeVolumeLimits:
  points: [filter]
  watches:
    - persistentvolumeclaims
    - persistentvolumes
    - storageclasses.storage.k8s.io
    - csinodes.storage.k8s.io
    - csidrivers.storage.k8s.io
    - volumeattachments.storage.k8s.io
VolumeBinding:
  points: [filter, reserve, preBind]
  watches:
    - persistentvolumeclaims
    - persistentvolumes
    - storageclasses.storage.k8s.io
    - csinodes.storage.k8s.io
    - csidrivers.storage.k8s.io
    - csistoragecapacities.storage.k8s.io
VolumeZone:
  points: [filter]
  watches: [persistentvolumeclaims, persistentvolumes, storageclasses.storage.k8s.io]
PodTopologySpread:
  points: [filter, score]
  watches: [services, replicationcontrollers, replicasets.apps, statefulsets.apps]
InterPodAffinity:
  points: [filter, score]
  watches: [namespaces]
DynamicResources:
  points: [filter, reserve, preBind]
  needsAllPoints: true
  watches:
    - resourceclaims.resource.k8s.io
    - resourceslices.resource.k8s.io
    - deviceclasses.resource.k8s.io
    - devicetaintrules.resource.k8s.io
  writes:
    # Creating and deleting are for extended resources. Kubernetes checks the binding subresource from 1.36.
    - resourceclaims.resource.k8s.io create delete patch
    - resourceclaims/status.resource.k8s.io patch
    - resourceclaims/binding.resource.k8s.io patch update
DefaultPreemption:
  points: [postFilter]
  watches: [poddisruptionbudgets.policy]
CrossNodePreemption:
  optional: true
  points: [postFilter]
  watches: [poddisruptionbudgets.policy]
GangScheduling:
  points: [multiPoint, preEnqueue, filter, permit]
  watches: [podgroups.scheduling.k8s.io]
  writes: [podgroups/status.scheduling.k8s.io patch]
Coscheduling:
  optional: true
  # It places gangs once it is enabled anywhere.
  points: [multiPoint, preEnqueue, queueSort, preFilter, filter, postFilter, preScore, score, reserve, permit, preBind, bind, postBind]
  watches: [podgroups.scheduling.x-k8s.io]
  writes: [podgroups/status.scheduling.x-k8s.io patch]
CapacityScheduling:
  optional: true
  points: [filter, postFilter]
  watches: [elasticquotas.scheduling.x-k8s.io, poddisruptionbudgets.policy]
  writes: [elasticquotas/status.scheduling.x-k8s.io patch]
