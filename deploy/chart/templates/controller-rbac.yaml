{{- if (.Values.controller).enabled }}
{{- $name := include "twinat.controllerName" . }}
{{- $forGardener := ne (toString .Values.controller.gardener) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
rules:
  # The certificates, and the leader's lease. Kubernetes cannot limit a plain create to one name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, patch]}
  {{- if $forGardener }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gardener-extension-heartbeat], verbs: [patch]}
  {{- with list (first (.Values.imagePullSecrets | default list)).name .Values.controller.shootImagePullSecret | compact }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "twinat.controllerLabels" . | nindent 4 }}
rules:
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ $name }}], verbs: [patch]}
  {{- if $forGardener }}
  # The seed's webhook, and its owner.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ $name }}-gardener], verbs: [create, patch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ $name }}], verbs: [get]}
  # The contract with gardenlet.
  - {apiGroups: [extensions.gardener.cloud], resources: [extensions], verbs: [get, list, watch, patch]}
  - {apiGroups: [extensions.gardener.cloud], resources: [extensions/status], verbs: [patch]}
  - {apiGroups: [extensions.gardener.cloud], resources: [clusters], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # What each shoot is given.
  - {apiGroups: [resources.gardener.cloud], resources: [managedresources], resourceNames: [twinat], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [shoot-access-twinat], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [managedresource-twinat, twinat-pull], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [services], resourceNames: [twinat], verbs: [create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [twinat], verbs: [create, patch, delete]}
  - {apiGroups: [monitoring.coreos.com], resources: [scrapeconfigs], resourceNames: [shoot-twinat, shoot-twinat-vpn-shoot], verbs: [create, patch, delete]}
  # Replacing the VPN pods that lack twinat, and noticing when no new one comes.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list]}
  {{- end }}
{{- range $kind := list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "twinat.controllerLabels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
