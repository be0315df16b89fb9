# For a Gardener shoot, in kube-system. Each shoot needs its own install.
selectors:
  - app=vpn-shoot
namespaceSelector: kubernetes.io/metadata.name=kube-system
priorityClassName: system-node-critical
podLabels:
  networking.gardener.cloud/to-dns: allowed
  networking.gardener.cloud/to-apiserver: allowed
  networking.gardener.cloud/from-seed: allowed
