# For a Gardener shoot, in kube-system. Each shoot needs its own install.
selectors:
  - app=vpn-shoot
namespaceSelector: kubernetes.io/metadata.name=kube-system
priorityClassName: system-node-critical
# A new node gets no other pods until its agent is ready.
daemonSet:
  labels: {node.gardener.cloud/critical-component: "true"}
podLabels:
  node.gardener.cloud/critical-component: "true"
  networking.gardener.cloud/to-dns: allowed
  networking.gardener.cloud/to-apiserver: allowed
  networking.gardener.cloud/from-seed: allowed
podMonitor:
  labels: {prometheus: shoot}
prometheusRule:
  labels: {prometheus: shoot}
