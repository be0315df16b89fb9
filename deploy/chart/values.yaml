# Install one release in each cluster. ../gardener/extension.yaml has the values for the Gardener extension.
# values-seed.yaml, values-shoot.yaml and values-both.yaml are the presets for node agents under Gardener.

image:
  # Where you pushed the result of `make image`.
  repository: twinat
  # The default is the chart's appVersion. A digest replaces the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
# Injected pods use the first.
imagePullSecrets: []
# Pull secrets for the chart to make, where gardenlet picks the namespace: each name with the text of a Docker config.
registryCredentials: {}

# Lets shoot ends forward busy connections from a cache in eBPF. That adds CAP_BPF to their sidecars and to the node agents.
fastPath: true

# The admission webhooks and the Gardener extension.
controller:
  enabled: false
  replicas: 2
  # Inject the pods with the label twinat/inject=true.
  labelledPods: true
  # Grant the rights that the extension needs. Turn it off in a cluster that is no Gardener seed.
  gardener: true
  # The image for shoots, if they cannot pull the seed's.
  shootImage: ""
  # A Secret in this namespace. It is copied into every shoot, whose owner can read it.
  shootImagePullSecret: ""
  # How long twinat may keep a VPN pod from starting, before that end goes on without it.
  fallbackAfter: 90s
  healthInterval: 15s
  certificateRotation: 90d

# The node agents. The values from here to pathEchoes are theirs.
daemonSet:
  enabled: true
  labels: {}

# A pod is programmed if any of these label selectors matches it.
selectors:
  - twinat/enabled=true
# If any of these is set, only in the namespaces that match one.
namespaceSelector: ""
namespaceSelectors: []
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

# Enough for 200 VPN pods on a node, or 250 shoots in a seed. There is no CPU limit, since throttling would delay
# repairs and failovers.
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
dnsPolicy: ""
hostAliases: []
podLabels: {}
podAnnotations: {}

# Opens the node agents' port, in a namespace that other policies have closed.
networkPolicy:
  enabled: false
  # NetworkPolicy peers. Without any, all may connect.
  from: []
  # With podMonitor, also let the Prometheus of a Gardener seed out of the namespace garden.
  seedPrometheus: false

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
