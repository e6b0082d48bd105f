apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "weirline.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirline.labels" . | nindent 4 }}
spec:
  # There is no leader election. Jobs keep running while the operator is away.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "weirline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "weirline.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "weirline.settings" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ include "weirline.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.operator.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ printf "%s/weirline-operator:%s" .Values.image.registry (include "weirline.tag" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --settings, /etc/weirline/settings.json]
          env:
            - {name: RUST_LOG, value: "warn,weirline_operator={{ .Values.operator.logLevel }}"}
          ports:
            - {name: health, containerPort: 8080}
          # The port opens once the operator has listed everything that it watches.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          {{- with .Values.operator.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/weirline, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: {{ include "weirline.name" . }}}
