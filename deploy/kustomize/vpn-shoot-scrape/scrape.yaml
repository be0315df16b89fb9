# Scrapes the shoot's sidecars or node agents through the API server's pod proxy, and so through the tunnel.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: shoot-vpn-shoot-twinat
  labels: {prometheus: shoot}
spec:
  scheme: HTTPS
  # As in Gardener's own jobs for this route. Give tlsConfig.ca instead if the cluster's CA has a fixed name.
  tlsConfig: {insecureSkipVerify: true}
  authorization:
    credentials: {name: shoot-access-prometheus-shoot, key: token}
  kubernetesSDConfigs:
    - role: Pod
      apiServer: https://kube-apiserver
      namespaces: {names: [kube-system]}
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: shoot-access-prometheus-shoot, key: token}
  relabelings:
    - action: keep
      sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
      regex: twinat;(twinat-)?metrics
    - {action: replace, targetLabel: job, replacement: twinat}
    - {action: replace, targetLabel: pod, sourceLabels: [__meta_kubernetes_pod_name]}
    - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
    - {action: replace, targetLabel: __address__, replacement: "kube-apiserver:443"}
    - action: replace
      sourceLabels: [__meta_kubernetes_pod_name, __meta_kubernetes_pod_container_port_number]
      separator: ":"
      targetLabel: __metrics_path__
      replacement: /api/v1/namespaces/kube-system/pods/$1/proxy/metrics
