{{- with $lease := include "berth.lease" . | fromYaml }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ $lease.namespace | quote }}
  {{- include "berth.clusterMetadata" $ | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $lease.name | quote }}]
    verbs: [create, get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ $lease.namespace | quote }}
  {{- include "berth.clusterMetadata" $ | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "berth.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- if $.Values.flowSchema.enabled }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "berth.clusterMetadata" $ | nindent 2 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 250
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "berth.name" $ }}
            namespace: {{ $.Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ $lease.namespace | quote }}]
          verbs: [create, get, update]
{{- end }}
{{- end }}
