# The seed end without HA. The HA servers, a StatefulSet, never translate and need no sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scrape.yaml]
patches:
  - path: sidecar.yaml
    target: {kind: Deployment, name: vpn-seed-server}
# The sidecar reads the ranges from the same variables as vpn2.
replacements:
  - source: {kind: Deployment, name: vpn-seed-server, fieldPath: "spec.template.spec.containers.[name=vpn-seed-server].env"}
    targets:
      - select: {kind: Deployment, name: vpn-seed-server}
        fieldPaths:
          - spec.template.spec.initContainers.[name=twinat-init].env
          - spec.template.spec.initContainers.[name=twinat].env
