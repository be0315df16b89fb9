# Registers twinat with gardener-operator. Apply it in the garden's runtime cluster, with your registry for REGISTRY.
apiVersion: operator.gardener.cloud/v1alpha1
kind: Extension
metadata:
  name: twinat
spec:
  resources:
    - kind: Extension
      type: twinat
      # Without this line, only the shoots that list the extension get it.
      autoEnable: [shoot]
      clusterCompatibility: [shoot]
      workerlessSupported: false
      # The webhook must be ready for the first VPN pod.
      lifecycle: {reconcile: BeforeKubeAPIServer, delete: BeforeKubeAPIServer, migrate: BeforeKubeAPIServer}
      reconcileTimeout: 5m
  deployment:
    extension:
      helm:
        ociRepository:
          ref: REGISTRY/charts/twinat:0.1.0
      values:
        image: {repository: REGISTRY/twinat}
        controller: {enabled: true, labelledPods: false}
        daemonSet: {enabled: false}
        priorityClassName: gardener-system-900
