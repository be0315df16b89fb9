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

{{/*
`helm upgrade --reuse-values` leaves out the defaults of values that the former release lacked. So the templates put
such groups in parentheses, which lets them be absent.
*/}}
{{- define "twinat.hasDaemonSet" -}}
{{- if ne (toString (.Values.daemonSet).enabled) "false" }}true{{ end -}}
{{- end }}

{{- define "twinat.controllerName" -}}
{{ include "twinat.name" . }}-controller
{{- end }}

{{- define "twinat.controllerLabels" -}}
app.kubernetes.io/name: twinat-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* These open Gardener's network policies to the controller. gardenlet passes the value `gardener`. */}}
{{- define "twinat.gardenerLabels" -}}
{{- if .Values.gardener -}}
networking.gardener.cloud/to-dns: allowed
networking.gardener.cloud/to-runtime-apiserver: allowed
networking.resources.gardener.cloud/to-all-shoots-kube-apiserver-tcp-443: allowed
{{- end -}}
{{- end }}

{{- define "twinat.image" -}}
{{- with .Values.image -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "twinat.variables" -}}
# As a variable, this also leads `kubectl exec ... twinat status` to the agent.
- {name: TWINAT_LISTEN, value: ":{{ .Values.port }}"}
- {name: TWINAT_LOG_FORMAT, value: {{ .Values.logFormat | quote }}}
- {name: TWINAT_LOG_LEVEL, value: {{ .Values.logLevel | quote }}}
{{- end }}

{{/* Not empty if the fast path is switched off. The values of an older release, if reused, lack the key. */}}
{{- define "twinat.noFastPath" -}}
{{- if eq (toString .Values.fastPath) "false" }}true{{ end }}
{{- end }}

{{- define "twinat.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 5
{{- end }}

{{/* What the agent and the cleanup have in common. */}}
{{- define "twinat.container" -}}
image: {{ include "twinat.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
  - {name: TWINAT_OWNER, value: "{{ .Release.Namespace }}/{{ .Release.Name }}"}
  {{- include "twinat.variables" . | nindent 2 }}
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
      {{- if not (include "twinat.noFastPath" .) }}
      - BPF # the fast path
      {{- end }}
      {{- if .Values.pathEchoes }}
      - NET_RAW
      {{- end }}
  seccompProfile: {type: RuntimeDefault}
  # The runtimes' profiles forbid looking at the namespace of the node's init, which the agent must know to avoid.
  appArmorProfile: {type: Unconfined}
{{- end }}
