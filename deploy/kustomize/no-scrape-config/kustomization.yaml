# For a cluster without the Prometheus Operator. List it after the other components.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ScrapeConfig, name: "shoot-.*-twinat"}
    patch: '{"$patch": "delete", "apiVersion": "monitoring.coreos.com/v1alpha1", "kind": "ScrapeConfig", "metadata": {"name": "any"}}'
