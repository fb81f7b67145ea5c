{{- if .Values.installPodGroupCRD }}
{{ .Files.Get "files/podgroup-crd.yaml" }}
{{- end }}
