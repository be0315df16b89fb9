{{- if (.Values.controller).enabled }}
{{- $name := include "twinat.controllerName" . }}
{{- $controller := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
spec:
  replicas: {{ $controller.replicas | default 2 }}
  selector:
    matchLabels: {{- include "twinat.controllerLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "twinat.controllerLabels" . | fromYaml) (include "twinat.gardenerLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "dnsPolicy" "hostAliases" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "twinat.controllerLabels" . | nindent 14 }}
      containers:
        - name: controller
          image: {{ include "twinat.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --name={{ $name }}
            - --namespace={{ .Release.Namespace }}
            - {{ printf "--image=%s" (include "twinat.image" .) | quote }}
            {{- with .Values.imagePullSecrets }}
            - {{ printf "--image-pull-secret=%s" (first .).name | quote }}
            {{- end }}
            {{- range $key := list "shootImage" "shootImagePullSecret" "fallbackAfter" "healthInterval" "certificateRotation" }}
            {{- with get $controller $key }}
            - {{ printf "--%s=%s" (kebabcase $key) . | quote }}
            {{- end }}
            {{- end }}
            {{- if include "twinat.noFastPath" . }}
            - --no-fast-path
            {{- end }}
          env: {{- include "twinat.variables" . | nindent 12 }}
          ports:
            - {name: webhooks, containerPort: 9443}
            - {name: metrics, containerPort: {{ .Values.port }}}
          {{- include "twinat.probes" . | nindent 10 }}
          lifecycle:
            # API servers go on calling a pod for a moment after it has left its Service.
            preStop: {sleep: {seconds: 3}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "twinat.controllerLabels" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
  {{- if .Values.gardener }}
  # From these, Gardener makes the network policies that let the API servers and the seed's Prometheus in.
  annotations:
    networking.resources.gardener.cloud/from-world-to-ports: '[{"protocol":"TCP","port":9443}]'
    networking.resources.gardener.cloud/from-all-webhook-targets-allowed-ports: '[{"protocol":"TCP","port":9443}]'
    networking.resources.gardener.cloud/from-all-seed-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":{{ .Values.port }}}]'
    networking.resources.gardener.cloud/namespace-selectors: '[{"matchLabels":{"kubernetes.io/metadata.name":"garden"}},{"matchLabels":{"gardener.cloud/role":"shoot"}}]'
    networking.resources.gardener.cloud/pod-label-selector-namespace-alias: extensions
  {{- end }}
spec:
  selector: {{- include "twinat.controllerLabels" . | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: 9443}
{{- if .Values.gardener }}
---
# Gardener closes an extension's namespace. The controller asks the agents in the control planes for their status.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "twinat.controllerLabels" . | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - ports: [{protocol: TCP, port: 9470}]
      to:
        - namespaceSelector:
            matchLabels: {gardener.cloud/role: shoot}
          podSelector:
            matchLabels: {twinat/injected: "true"}
{{- end }}
{{- if ne (toString $controller.labelledPods) "false" }}
---
# The controller adds its certificates. While none answers, no pod with the label is created.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
webhooks:
  - name: labelled-pods.twinat.invalid
    clientConfig:
      service: {namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}, path: /labelled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchLabels: {twinat/inject: "true"}
    failurePolicy: Fail
    timeoutSeconds: 10
    # If another webhook adds an init container, twinat's must come first again.
    reinvocationPolicy: IfNeeded
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
{{- end }}
