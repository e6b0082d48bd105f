{{/* A cluster has one operator, so names do not depend on the release. A second install fails on them. */}}
{{- define "weirline.name" -}}
weirline-operator
{{- end }}

{{- define "weirline.selector" -}}
app.kubernetes.io/name: {{ include "weirline.name" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "weirline.labels" -}}
{{ include "weirline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "weirline.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "weirline.settings" -}}
{{ dict
  "runnerImage" (printf "%s/weirline:%s" .Values.image.registry (include "weirline.tag" .))
  "imagePullPolicy" .Values.image.pullPolicy
  "storageUrl" (.Values.storage.url | default nil)
  "machineTypes" (.Values.machineTypes | default dict)
  | toPrettyJson }}
{{- end }}
