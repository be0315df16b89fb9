{{- if include "twinat.hasDaemonSet" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "twinat.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "twinat.name" . }}
  labels: {{- include "twinat.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- if not .Values.dryRun }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  {{- end }}
  {{- if or .Values.namespaceSelector .Values.namespaceSelectors }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "twinat.name" . }}
  labels: {{- include "twinat.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "twinat.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "twinat.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
