# Two shoots that route their pods through one OpenStack network, and their seed.
apiVersion: core.gardener.cloud/v1beta1
kind: Seed
metadata:
  name: eu-1
spec:
  networks:
    pods: 10.1.0.0/16
    services: 10.2.0.0/16
    nodes: 10.3.0.0/16
---
apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: billing
  namespace: garden-shop
spec:
  seedName: eu-1
  networking:
    type: calico
    providerConfig:
      overlay:
        enabled: false
    pods: 100.96.0.0/16
    services: 100.64.0.0/20
    nodes: 10.250.0.0/24
  provider:
    type: openstack
    infrastructureConfig:
      networks:
        id: 7d0c1f52-3b0e-4c55-9a41-0e6f2b8a1c01
        workers: 10.250.0.0/24
    workers:
    - name: main
      maximum: 10
---
apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: search
  namespace: garden-shop
spec:
  seedName: eu-1
  networking:
    type: calico
    providerConfig:
      overlay:
        enabled: false
    pods: 100.96.128.0/17
    services: 100.64.16.0/20
    nodes: 10.1.0.0/24
  provider:
    type: openstack
    infrastructureConfig:
      networks:
        id: 7d0c1f52-3b0e-4c55-9a41-0e6f2b8a1c01
        workers: 10.1.0.0/24
    workers:
    - name: main
      maximum: 10
