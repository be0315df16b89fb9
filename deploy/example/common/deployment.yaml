apiVersion: apps/v1
kind: Deployment
metadata:
  name: vpn
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: vpn}
  template:
    metadata:
      labels: {app: vpn}
    spec:
      automountServiceAccountToken: false
      initContainers:
        # Forwarding, and IPv6 for the transfer network. It is the only privileged container, and it exits.
        - name: setup
          image: openvpn
          command: [sh, -c, "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 0 >/proc/sys/net/ipv6/conf/default/disable_ipv6"]
          securityContext: {privileged: true}
        - name: twinat
          image: twinat:0.1.0
          restartPolicy: Always
          args: [run, --config=/etc/twinat/twinat.yaml]
          envFrom:
            - configMapRef: {name: end}
          volumeMounts:
            - {name: twinat, mountPath: /etc/twinat, readOnly: true}
          ports:
            - {name: twinat-metrics, containerPort: 9470}
          startupProbe:
            httpGet: {path: /readyz, port: 9470}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: 9470}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext: &net-admin
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: openvpn
          image: openvpn
          command: [openvpn, --cd, /etc/openvpn, --config, config/openvpn.conf]
          volumeMounts:
            - {name: openvpn, mountPath: /etc/openvpn/config, readOnly: true}
            - {name: keys, mountPath: /etc/openvpn/keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: tun, mountPath: /dev/net/tun}
          securityContext: *net-admin
      volumes:
        - {name: twinat, configMap: {name: twinat}}
        - {name: openvpn, configMap: {name: openvpn}}
        - {name: keys, secret: {secretName: vpn-keys, defaultMode: 0400}}
        - {name: tmp, emptyDir: {}}
        - {name: tun, hostPath: {path: /dev/net/tun, type: CharDevice}}
