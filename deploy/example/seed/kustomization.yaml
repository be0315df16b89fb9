apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../common]
resources: [service.yaml]
configMapGenerator:
  - name: end
    literals: [TWINAT_SIDE=seed]
    options: {disableNameSuffixHash: true}
  - name: openvpn
    files: [openvpn.conf, DEFAULT]
    options: {disableNameSuffixHash: true}
