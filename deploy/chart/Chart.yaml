apiVersion: v2
name: twinat
description: A node agent that programs double NAT into the network namespaces of VPN pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gardener, vpn, nat, nftables]
