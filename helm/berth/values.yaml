image:
  # No image is published. Build and push your own, as docs/operations.md shows.
  repository: berth
  # Empty means the chart's appVersion. May end in @sha256:... to pin a digest.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads and the others stand by. More than one needs leader election.
replicas: 2

# The fields of a KubeSchedulerConfiguration. RBAC follows the plugins that it enables.
config:
  profiles:
    - schedulerName: berth

# The fields of a ConditionTaints document, such as `rules`. Empty leaves the controller off.
conditionTaints: {}

# Python source by module name: --set-file plugins.my_filter=my_filter.py
# A plugin runs only where a profile in `config` enables it.
plugins: {}

# Installs the PodGroup definition that Coscheduling needs. Uninstalling keeps it.
installPodGroupCRD: false
# The same for the ElasticQuota definition that CapacityScheduling needs.
installElasticQuotaCRD: false

rbac:
  # More rules for the ClusterRole, for what your own plugins read or write.
  extraRules: []

# Gives lease renewals the API server's leader-election priority, so that a burst of bindings cannot delay them.
flowSchema:
  enabled: true

logFormat: json
logLevel: info
# Where metrics and probes listen. Use "::" if pods have IPv6 addresses first.
listenHost: 0.0.0.0

# No limits: a throttled scheduler delays every pod, and memory grows with the cluster.
resources:
  requests:
    cpu: 500m
    memory: 512Mi

# Empty creates a class with the highest priority that a workload can have.
priorityClassName: ""
nodeSelector: {}
affinity: {}
# Besides those for Berth's own condition taints.
tolerations: []
podAnnotations: {}
podLabels: {}
# Merged over runAsNonRoot and the default seccomp profile. The user is the image's, or the one that OpenShift assigns.
# Set runAsUser if your own image has no numeric USER.
podSecurityContext: {}
extraEnv: []
# For files that the configuration names, such as an extender's certificates.
extraVolumes: []
extraVolumeMounts: []

# These two need the Prometheus Operator's definitions. `labels` are what your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  pendingPodSeconds: 900
  # Namespaces, or regular expressions for them, whose Pending pods fire no alert. For one workload, give its pods
  # the annotation berth/may-wait: "true".
  namespacesThatMayWait: []

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
