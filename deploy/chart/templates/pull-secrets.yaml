{{- range $name, $config := .Values.registryCredentials }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/dockerconfigjson
metadata:
  name: {{ $name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "twinat.labels" $ | nindent 4 }}
data:
  .dockerconfigjson: {{ b64enc $config }}
{{- end }}
