apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "weirline.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirline.labels" . | nindent 4 }}
data:
  settings.json: | {{- include "weirline.settings" . | nindent 4 }}
