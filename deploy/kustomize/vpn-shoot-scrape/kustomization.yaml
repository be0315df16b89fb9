# Apply this in the seed, in the shoot's control-plane namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scrape.yaml]
