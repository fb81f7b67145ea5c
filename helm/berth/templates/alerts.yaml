{{- if .Values.prometheusRule.enabled }}
{{- $job := include "berth.name" . }}
{{- $ours := printf "job=%q, namespace=%q" $job .Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $job }}
      rules:
        - alert: BerthNoLeader
          expr: (sum(leader_election_master_status{ {{- $ours -}} }) or vector(0)) < 1
          for: 2m
          labels: {severity: critical, job: {{ $job }}, namespace: {{ .Release.Namespace | quote }}}
          annotations:
            summary: No replica of Berth leads, so its pods are not being scheduled.
        - alert: BerthPodPendingTooLong
          expr: max by (job, namespace, pod_namespace) (berth_namespace_oldest_pending_pod_age_seconds{ {{- $ours }}, may_wait="false", pod_namespace!~{{ .Values.prometheusRule.namespacesThatMayWait | default list | join "|" | quote }}}) > {{ int .Values.prometheusRule.pendingPodSeconds }}
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: A pod in namespace {{`{{ $labels.pod_namespace }}`}} has waited {{`{{ $value | humanizeDuration }}`}} for a node. `berth pending -A` says why.
        - alert: BerthPartialGang
          expr: max by (job, namespace) (berth_partial_gangs{ {{- $ours -}} }) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A gang is only partly placed, so its members hold room and cannot work. `berth pending -A` says what the rest lack.
        - alert: BerthPluginErrors
          expr: sum by (job, namespace, plugin) (rate(berth_plugin_errors_total{ {{- $ours -}} }[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The plugin {{`{{ $labels.plugin }}`}} keeps failing. The log has the traceback.
        - alert: BerthSchedulingErrors
          expr: sum by (job, namespace) (rate(scheduler_schedule_attempts_total{ {{- $ours }}, result="error"}[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Scheduling attempts keep ending in errors. The pods' Events have the cause.
        - alert: BerthApiErrors
          expr: sum by (job, namespace) (rate(berth_api_requests_total{ {{- $ours }}, code=~"401|403|5..|<error>"}[5m])) > 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The API server keeps refusing Berth's requests, or does not answer them.
        - alert: BerthKubeletRejections
          expr: sum by (job, namespace) (increase(berth_kubelet_rejections_total{ {{- $ours -}} }[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Kubelets refuse pods that Berth placed. Another scheduler is probably filling the same nodes.
        {{- if .Values.conditionTaints }}
        - alert: BerthTaintsHeldBack
          expr: max by (job, namespace) (berth_taint_held_back_nodes{ {{- $ours -}} }) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: More nodes are sick than maxTaintedNodes lets Berth taint.
        - alert: BerthTaintControllerFailing
          expr: sum by (job, namespace) (rate(berth_taint_write_failures_total{ {{- $ours -}} }[5m]) + rate(berth_taint_controller_restarts_total{ {{- $ours -}} }[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Berth keeps failing to watch nodes or to write their taints.
        {{- end }}
{{- end }}
