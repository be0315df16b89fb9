apiVersion: v1
kind: Service
metadata:
  name: vpn
spec:
  type: LoadBalancer
  selector: {app: vpn}
  ports:
    - {name: openvpn, port: 1194}
