# The shoot end, with or without HA. Its ScrapeConfig belongs in the seed: see ../vpn-shoot-scrape.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target: {group: apps, name: vpn-shoot}
# The sidecar reads the ranges from the same variables as vpn2.
replacements:
  - source: {group: apps, name: vpn-shoot, fieldPath: "spec.template.spec.containers.0.env"}
    targets:
      - select: {group: apps, name: vpn-shoot}
        fieldPaths:
          - spec.template.spec.initContainers.[name=twinat-init].env
          - spec.template.spec.initContainers.[name=twinat].env
