apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "weirline.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirline.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "weirline.name" . }}
  labels: {{- include "weirline.labels" . | nindent 4 }}
rules:
  - apiGroups: [weirline.dev]
    resources: [pipelinejobs]
    verbs: [list, watch]
  - apiGroups: [weirline.dev]
    resources: [pipelinejobs/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, configmaps]
    verbs: [list, watch, create, delete]
  # A job's own claim, which grows with diskSizeGb.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, create, patch]
  # Removing what an abandoned batch run left in its store.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create]
  # Each job's certificate.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Why a volume does not mount or bind shows only in Events.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "weirline.name" . }}
  labels: {{- include "weirline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "weirline.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "weirline.name" . }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "weirline.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirline.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [weirline-ca]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "weirline.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "weirline.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "weirline.name" . }}, namespace: {{ .Release.Namespace | quote }}}
