# The seed end with HA.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scrape.yaml]
patches:
  - path: sidecar.yaml
    target: {kind: Deployment, name: kube-apiserver}
# The sidecar reads the ranges from the same variables as vpn2.
replacements:
  - source: {kind: Deployment, name: kube-apiserver, fieldPath: "spec.template.spec.containers.[name=vpn-client-0].env"}
    targets:
      - select: {kind: Deployment, name: kube-apiserver}
        fieldPaths:
          - spec.template.spec.initContainers.[name=twinat-init].env
          - spec.template.spec.initContainers.[name=twinat].env
