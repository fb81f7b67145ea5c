{{/* "true" if the list `of` has an entry called `name`, or "*". */}}
{{- define "berth.lists" -}}
{{- $name := .name -}}
{{- range .of -}}
{{- if has .name (list $name "*") }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/* The points at which a profile's `plugins` run the plugin `name`, by kube-scheduler's multiPoint merge. */}}
{{- define "berth.pointsOf" -}}
{{- $name := .name -}}
{{- $plugins := .plugins -}}
{{- $multiPoint := $plugins.multiPoint | default dict -}}
{{- $isDefault := not (or .facts.optional (include "berth.lists" (dict "of" $multiPoint.disabled "name" $name))) -}}
{{- $everywhere := or $isDefault (include "berth.lists" (dict "of" $multiPoint.enabled "name" $name)) -}}
{{- range $point := .facts.points -}}
{{- $own := get $plugins $point | default dict -}}
{{- $inherited := and $everywhere (not (include "berth.lists" (dict "of" $own.disabled "name" $name))) -}}
{{- if or $inherited (include "berth.lists" (dict "of" $own.enabled "name" $name)) }}{{ $point }} {{ end -}}
{{- end -}}
{{- end -}}

{{/* What one profile's plugins need: a line of "resource.group verb..." each. */}}
{{- define "berth.profileNeeds" -}}
{{- $profile := .profile -}}
{{- range $name, $facts := .table -}}
{{- $points := include "berth.pointsOf" (dict "name" $name "facts" $facts "plugins" ($profile.plugins | default dict)) -}}
{{- $args := dict -}}
{{- range $profile.pluginConfig }}{{ if eq .name $name }}{{ $args = .args | default dict }}{{ end }}{{ end -}}
{{- $spreadsNothing := and (eq (toString $args.defaultingType) "List") (not $args.defaultConstraints) -}}
{{- $lacksAPoint := and $facts.needsAllPoints (ne (trim $points) (join " " $facts.points)) -}}
{{- if and $points (not $spreadsNothing) (not $lacksAPoint) }}
{{- range $facts.watches }}
{{ . }} list watch
{{- end }}
{{- range $facts.writes }}
{{ . }}
{{- end }}
{{- if and (eq $name "VolumeBinding") (contains "preBind" $points) }}
persistentvolumes patch
persistentvolumeclaims patch
{{- end }}
{{- if $args.evictPartialGangs }}
pods/eviction create
{{- end }}
{{- if and (or (hasSuffix "Preemption" $name) (eq $name "CapacityScheduling")) (not $args.dryRun) }}
{{- $given := kindIs "bool" $args.respectDisruptionBudgets }}
{{- if or $args.respectDisruptionBudgets (and (not $given) (eq $name "CrossNodePreemption")) }}
pods/eviction create
{{- else }}
pods delete
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "berth.needs" -}}
pods get list watch
pods/binding create
pods/status patch
nodes list watch
events.events.k8s.io create patch
{{- if and .Values.conditionTaints (not .Values.conditionTaints.dryRun) }}
nodes patch
{{- end }}
{{- $table := .Files.Get "files/plugin-permissions.yaml" | fromYaml }}
{{- range .Values.config.profiles | default (list dict) }}
{{- include "berth.profileNeeds" (dict "profile" . "table" $table) }}
{{- end }}
{{- end -}}

{{/* The same as ClusterRole rules, one for each resource. */}}
{{- define "berth.rules" -}}
{{- $verbs := dict -}}
{{- range include "berth.needs" . | splitList "\n" | compact -}}
{{- $words := splitList " " . -}}
{{- $_ := set $verbs (first $words) (concat (get $verbs (first $words) | default list) (rest $words)) -}}
{{- end -}}
{{- range $name, $all := $verbs }}
- apiGroups: [{{ splitList "." $name | rest | join "." | quote }}]
  resources: [{{ splitList "." $name | first }}]
  verbs: [{{ uniq $all | sortAlpha | join ", " }}]
{{- end }}
{{- end -}}
