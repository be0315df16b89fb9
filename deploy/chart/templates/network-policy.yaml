{{- if and (.Values.networkPolicy).enabled (include "twinat.hasDaemonSet" .) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "twinat.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "twinat.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: {{ .Values.port }}}]
      {{- with .Values.networkPolicy.from }}
      from: {{ toJson . }}
      {{- end }}
{{- if and .Values.networkPolicy.seedPrometheus .Values.podMonitor.enabled }}
---
# Gardener lets its Prometheus out only to the namespaces that it manages.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egress-to-{{ include "twinat.name" . }}
  namespace: garden
  labels: {{- include "twinat.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {networking.resources.gardener.cloud/to-all-seed-scrape-targets: allowed}
  policyTypes: [Egress]
  egress:
    - ports: [{protocol: TCP, port: {{ .Values.port }}}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "twinat.selectorLabels" . | nindent 14 }}
{{- end }}
{{- end }}
