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
                  description: No member is placed unless this many fit, counting those already placed.
                  type: integer
                  format: int32
                  minimum: 0
                minResources:
                  description: No member is placed unless the cluster has this much free.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                scheduleTimeoutSeconds:
                  description: How long the gang may be partly placed before that is reported.
                  type: integer
                  format: int32
                  minimum: 0
            status:
              type: object
              properties:
                phase:
                  description: Berth writes Pending, Scheduling, Running, or Unknown for a gang that stays partly placed.
                  type: string
                running:
                  description: How many members are running.
                  type: integer
                  format: int32
                scheduleStartTime:
                  description: When the first member was placed.
                  type: string
                  format: date-time
                succeeded: {type: integer, format: int32, description: For other controllers; Berth leaves it alone.}
                failed: {type: integer, format: int32, description: For other controllers; Berth leaves it alone.}
                occupiedBy: {type: string, description: For other controllers; Berth leaves it alone.}
