{{- define "twinat.name" -}}
{{- ternary .Release.Name (printf "%s-twinat" .Release.Name) (contains "twinat" .Release.Name) -}}
{{- end }}

{{- define "twinat.selectorLabels" -}}
app.kubernetes.io/name: twinat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "twinat.labels" -}}
{{ include "twinat.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the agent and the cleanup have in common. */}}
{{- define "twinat.container" -}}
{{- with .Values.image -}}
{{- if .digest -}}
image: {{ printf "%s@%s" .repository .digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" .repository (.tag | default $.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
  # As a variable, this also leads `kubectl exec ... twinat status` to the agent.
  - {name: TWINAT_LISTEN, value: ":{{ .Values.port }}"}
  - {name: TWINAT_LOG_FORMAT, value: {{ .Values.logFormat | quote }}}
  - {name: TWINAT_LOG_LEVEL, value: {{ .Values.logLevel | quote }}}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  # Kubernetes gives added capabilities only to uid 0.
  runAsUser: 0
  runAsGroup: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add:
      - NET_ADMIN # rules and routes
      - SYS_ADMIN # entering a pod's network namespace
      - SYS_PTRACE # opening it through /proc
      {{- if .Values.pathEchoes }}
      - NET_RAW
      {{- end }}
  seccompProfile: {type: RuntimeDefault}
  # The runtimes' profiles forbid looking at the namespace of the node's init, which the agent must know to avoid.
  appArmorProfile: {type: Unconfined}
{{- end }}
