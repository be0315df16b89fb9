{{- if and .Values.cleanup .Values.dryRun }}
{{- fail "cleanup and dryRun are both set; cleanup has no dry run, so unset one" }}
{{- end }}
{{- if include "twinat.hasDaemonSet" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "twinat.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "twinat.labels" . | fromYaml) ((.Values.daemonSet).labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "twinat.selectorLabels" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # One agent at a time may keep a namespace. The rules stay in force between two.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels: {{- merge (include "twinat.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "twinat.name" . }}
      automountServiceAccountToken: true
      hostPID: true
      # A Service named twinat would otherwise set variables that begin with TWINAT_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "dnsPolicy" "hostAliases" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if .Values.cleanup }}
      # The pod becomes ready only after this has succeeded. The agent that follows changes nothing.
      initContainers:
        - name: cleanup
          args: [node, --cleanup]
          {{- include "twinat.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: twinat
          args:
            - node
            {{- range .Values.selectors }}
            - {{ printf "--selector=%s" . | quote }}
            {{- end }}
            {{- range prepend (.Values.namespaceSelectors | default list) .Values.namespaceSelector | compact }}
            - {{ printf "--namespace-selector=%s" . | quote }}
            {{- end }}
            - --deletion-grace-period={{ .Values.deletionGracePeriod }}
            {{- if include "twinat.noFastPath" . }}
            - --no-fast-path
            {{- end }}
            {{- if or .Values.dryRun .Values.cleanup }}
            - --dry-run
            {{- end }}
          {{- include "twinat.container" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          {{- include "twinat.probes" . | nindent 10 }}
{{- end }}
