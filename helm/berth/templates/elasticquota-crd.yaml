{{- if .Values.installElasticQuotaCRD }}
{{ .Files.Get "files/elasticquota-crd.yaml" }}
{{- end }}
