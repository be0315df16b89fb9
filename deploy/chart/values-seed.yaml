# For a Gardener seed. Narrow namespaceSelector to let one shoot go first.
selectors:
  - app=vpn-seed-server
  - app=kubernetes,role=apiserver
namespaceSelector: gardener.cloud/role=shoot
priorityClassName: system-node-critical
# A new node gets no other pods until its agent is ready.
daemonSet:
  labels: {node.gardener.cloud/critical-component: "true"}
podLabels:
  node.gardener.cloud/critical-component: "true"
  networking.gardener.cloud/to-dns: allowed
  networking.gardener.cloud/to-runtime-apiserver: allowed
  networking.gardener.cloud/to-apiserver: allowed
  networking.gardener.cloud/from-seed: allowed
networkPolicy: {enabled: true, seedPrometheus: true}
podMonitor:
  labels: {prometheus: seed}
prometheusRule:
  labels: {prometheus: seed}
