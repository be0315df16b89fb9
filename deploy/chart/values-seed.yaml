# For a Gardener seed. Narrow namespaceSelector to let one shoot go first.
selectors:
  - app=vpn-seed-server
  - app=kubernetes,role=apiserver
namespaceSelector: gardener.cloud/role=shoot
priorityClassName: system-node-critical
podLabels:
  networking.gardener.cloud/to-dns: allowed
  networking.gardener.cloud/to-runtime-apiserver: allowed
