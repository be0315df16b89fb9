apiVersion: v2
name: twinat
description: Double NAT for VPN pods, as a Gardener extension, by injection or through a node agent
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gardener, vpn, nat, nftables]
