# What both ends share.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [deployment.yaml]
configMapGenerator:
  # With a fixed name, a change reaches the running sidecar and restarts nothing.
  - name: twinat
    files: [twinat.yaml]
    options: {disableNameSuffixHash: true}
