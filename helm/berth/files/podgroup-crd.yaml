apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  annotations:
    # Deleting a definition deletes every object of its kind.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames: [pg, pgs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Pods that start together or not at all. A pod joins with the label scheduling.x-k8s.io/pod-group.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                minMember:
                  description: No member is placed unless this many fit, counting those that are placed or have succeeded.
                  type: integer
                  format: int32
                  minimum: 0
                minResources:
                  description: No member is placed unless the nodes that the gang can use have this much free.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                scheduleTimeoutSeconds:
                  description: How long room is kept for the gang, and how long it may be partly placed. 60 by default.
                  type: integer
                  format: int32
                  minimum: 0
            status:
              type: object
              properties:
                phase:
                  description: Pending, Scheduling, Running, Finished, Failed, or Unknown for a gang that stays partly placed.
                  type: string
                running:
                  description: How many members are running.
                  type: integer
                  format: int32
                scheduleStartTime:
                  description: When the first member was placed.
                  type: string
                  format: date-time
                succeeded: {type: integer, format: int32, description: How many members of this run have succeeded.}
                failed: {type: integer, format: int32, description: How many members of this run have failed.}
                controllers:
                  description: The owners of this run's members. It keeps a Job's successes once their pods are deleted.
                  type: array
                  items:
                    type: object
                    properties:
                      uid: {type: string}
                      succeeded: {type: integer, format: int32}
                      deleted: {type: integer, format: int32, description: How many of those pods no longer exist.}
                occupiedBy: {type: string, description: For other controllers; Berth leaves it alone.}
