# No other container starts until this one has put the rules in force.
- op: add
  path: /spec/template/spec/initContainers/0
  value:
    name: twinat-init
    image: twinat:0.1.0
    args: [run, --once, --rules-only, --side=shoot, --log-format=json]
    env: []
    terminationMessagePolicy: FallbackToLogsOnError
    resources:
      requests: {cpu: 5m, memory: 16Mi}
    securityContext:
      # Kubernetes gives added capabilities only to uid 0.
      runAsUser: 0
      runAsGroup: 0
      runAsNonRoot: false
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL], add: [NET_ADMIN]}
      seccompProfile: {type: RuntimeDefault}
# The agent comes after vpn2's init container, which sets the sysctls.
- op: add
  path: /spec/template/spec/initContainers/-
  value:
    name: twinat
    image: twinat:0.1.0
    restartPolicy: Always
    args: [run, --side=shoot, "--listen=:9470", --log-format=json]
    env: []
    ports:
      - {name: twinat-metrics, containerPort: 9470}
    startupProbe:
      httpGet: {path: /readyz, port: 9470}
      periodSeconds: 1
      failureThreshold: 60
    readinessProbe:
      httpGet: {path: /readyz, port: 9470}
    livenessProbe:
      httpGet: {path: /healthz, port: 9470}
    resources:
      requests: {cpu: 5m, memory: 16Mi}
      limits: {memory: 128Mi}
    securityContext:
      # Kubernetes gives added capabilities only to uid 0.
      runAsUser: 0
      runAsGroup: 0
      runAsNonRoot: false
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      # BPF is for the fast path, which the agent can do without.
      capabilities: {drop: [ALL], add: [NET_ADMIN, BPF]}
      seccompProfile: {type: RuntimeDefault}
