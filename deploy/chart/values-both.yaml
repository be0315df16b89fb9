# For a seed that is itself a shoot. Give it after values-seed.yaml.
selectors:
  - app=vpn-seed-server
  - app=kubernetes,role=apiserver
  - app=vpn-shoot
namespaceSelectors:
  - kubernetes.io/metadata.name=kube-system
