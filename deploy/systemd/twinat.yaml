# Keys are named as the flags of `twinat run --help`. The agent reads this file again when it changes.
# `twinat plan --config /etc/twinat/twinat.yaml` checks it, and prints the aliases.

# For offices or customers, use these keys in the place of `side` and the ranges. The gateway needs net.ipv4.ip_forward=1.
#site: east
#sites:
#  east: {networks: [192.168.1.0/24=10.201.1.0/24]}
#  west: {networks: [192.168.1.0/24=10.202.1.0/24]}

# Which end this gateway is. The agent does not start until this is set.
# The seed end dials. The shoot end answers, and needs net.ipv4.ip_forward=1.
#side: seed

# The ranges: the same at both ends, in the same order.
seed-pods: [10.100.0.0/16]
shoot-pods: [10.100.0.0/16]
#shoot-services: [10.96.0.0/16]
#shoot-nodes: [10.250.0.0/16]

# The VPN's device. It need not exist yet.
tunnel: [tun0]

# Seed end: programs of this group reach the shoot by its real addresses. All others dial the aliases.
#proxy-gid: [31415]

# /metrics, /healthz, /readyz and /status.
listen: 127.0.0.1:9470
