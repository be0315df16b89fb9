# gardenlet rewrites its own Service, so this is a separate one. The annotation opens the port to Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: vpn-seed-server-twinat
  annotations:
    networking.resources.gardener.cloud/from-all-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":9470}]'
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: vpn-seed-server}
  ports:
    - {name: metrics, port: 9470, targetPort: 9470}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: shoot-vpn-seed-server-twinat
  labels: {prometheus: shoot}
spec:
  kubernetesSDConfigs:
    - role: Endpoints
      namespaces: {ownNamespace: true}
  relabelings:
    - action: keep
      sourceLabels: [__meta_kubernetes_service_name, __meta_kubernetes_endpoint_port_name]
      regex: vpn-seed-server-twinat;metrics
    - {action: replace, targetLabel: job, replacement: twinat}
    - {action: replace, targetLabel: pod, sourceLabels: [__meta_kubernetes_pod_name]}
