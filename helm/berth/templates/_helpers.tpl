{{- define "berth.name" -}}
{{- ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) -}}
{{- end -}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* The labels go last, so that a template can add to them. */}}
{{- define "berth.metadata" -}}
name: {{ include "berth.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end -}}

{{- define "berth.clusterMetadata" -}}
name: {{ include "berth.name" . }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end -}}

{{- define "berth.schedulerName" -}}
{{- (.Values.config.profiles | default (list dict) | first).schedulerName | default "berth" -}}
{{- end -}}

{{/* The lease's name and namespace as YAML, or nothing without leader election. */}}
{{- define "berth.lease" -}}
{{- $election := .Values.config.leaderElection | default dict -}}
{{- if ne (toString $election.leaderElect) "false" -}}
{{- $name := $election.resourceName | default (include "berth.schedulerName" .) -}}
{{- $usable := regexMatch "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$" $name -}}
{{- if and (not $election.resourceName) (or (not $usable) (eq $name "kube-scheduler")) -}}
{{- fail (printf "the lease cannot be named after the scheduler %q: set config.leaderElection.resourceName" $name) -}}
{{- end -}}
name: {{ $name | quote }}
namespace: {{ $election.resourceNamespace | default .Release.Namespace | quote }}
{{- else if gt (int .Values.replicas) 1 -}}
{{- fail "without leader election, replicas would give the same room to different pods: set replicas to 1, or remove config.leaderElection.leaderElect" -}}
{{- end -}}
{{- end -}}

{{/* The files that the pods mount, by name. */}}
{{- define "berth.files" -}}
{{- if (.Values.config.clientConnection | default dict).kubeconfig -}}
{{- fail "remove config.clientConnection.kubeconfig: the pods have no such file, and use their ServiceAccount" -}}
{{- end -}}
{{- $header := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" -}}
{{- $text := printf "%s\n" (toYaml (mergeOverwrite $header .Values.config)) -}}
{{- with .Values.conditionTaints -}}
{{- $text = printf "%s---\n%s\n" $text (toYaml (mergeOverwrite (dict "apiVersion" "berth/v1" "kind" "ConditionTaints") .)) -}}
{{- end -}}
{{- $files := dict "config.yaml" $text -}}
{{- range $name, $source := .Values.plugins -}}
{{- $_ := set $files (printf "%s.py" $name) $source -}}
{{- end -}}
{{- toYaml $files -}}
{{- end -}}
