# Sends new pods of namespaces labelled berth/opt-in=true to Berth. It is applied by itself, not by the kustomization.
# On Kubernetes 1.36 and later, apply opt-in-policy-v1.yaml instead.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: berth-opt-in
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels:
        berth/opt-in: "true"
    objectSelector:
      matchExpressions:
        # Berth cannot schedule itself.
        - {key: app.kubernetes.io/name, operator: NotIn, values: [berth]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    # Berth would leave these pods Pending.
    - name: has-no-workload-ref
      expression: '!has(object.spec.workloadRef)'
    - name: has-only-known-toleration-operators
      expression: >-
        !has(object.spec.tolerations) ||
        object.spec.tolerations.all(each, !has(each.operator) || each.operator in ["", "Equal", "Exists", "Gt", "Lt"])
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "replace", path: "/spec/schedulerName", value: "berth"}]'
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: berth-opt-in
spec:
  policyName: berth-opt-in
