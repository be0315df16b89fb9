apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../common]
configMapGenerator:
  - name: end
    literals: [TWINAT_SIDE=shoot]
    options: {disableNameSuffixHash: true}
  - name: openvpn
    files: [openvpn.conf]
    options: {disableNameSuffixHash: true}
