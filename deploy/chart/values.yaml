# Install one release in each cluster. values-seed.yaml and values-shoot.yaml hold the presets for Gardener.

image:
  # Where you pushed the result of `make image`.
  repository: twinat
  # The default is the chart's appVersion. A digest replaces the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A pod is programmed if any of these label selectors matches it.
selectors:
  - twinat/enabled=true
# If set, only in the namespaces that match this.
namespaceSelector: ""
# How long a pod that stops matching keeps its rules.
deletionGracePeriod: 120s
# Report what would be programmed, and change nothing.
dryRun: false
# Remove the rules from every pod. When the rollout is complete, the release can be uninstalled.
cleanup: false
# Adds CAP_NET_RAW, for pods whose annotation has a `path` with a next hop. Gardener's own pods have none.
pathEchoes: false

port: 9470
logFormat: json
logLevel: info

# Enough for 200 VPN pods on a node. There is no CPU limit, since throttling would delay repairs and failovers.
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 192Mi}

maxUnavailable: 10%
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
# The agent has to be wherever a VPN pod may be.
tolerations:
  - operator: Exists
affinity: {}
podLabels: {}
podAnnotations: {}

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
