seed-pods: [10.100.0.0/16]
shoot-pods: [10.100.0.0/16]
shoot-services: [10.96.0.0/16]
shoot-nodes: [10.250.0.0/16]
listen: ":9470"
