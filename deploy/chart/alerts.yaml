# A Prometheus rule file, for sidecars and node agents alike. ../monitoring/alerts.test.yaml tests it.
groups:
  - name: twinat
    rules:
      - alert: TwinatUnready
        expr: twinat_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: This agent's rules are not in force.
          description: "`twinat status` says why."
      - alert: TwinatPlanMismatch
        expr: twinat_peer_state{state="mismatch"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The two ends map addresses differently.
          description: Give both ends the same ranges in the same order. `twinat status` lists the aliases in conflict.
      - alert: TwinatSiteMismatch
        expr: twinat_site_mismatch == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A site's agent has another name, or maps an alias differently.
          description: Give both gateways the same file, and each its own --site. `twinat status` says what differs.
      - alert: TwinatPeerLost
        # The series is absent for a peer that was never heard, such as an end that runs vpn2 alone, or a site with no agent.
        expr: twinat_peer_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Traffic no longer gets to the peer and back.
          description: "`twinat status` says what stopped and since when, and `twinat doctor` looks for the cause."
      - alert: TwinatTunnelDown
        expr: max without (device) (twinat_tunnel_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No tunnel device is up.
          description: Look at the VPN's log.
      - alert: TwinatNoPath
        expr: max without (path) (twinat_path_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No path to the shoot answers.
          description: Look at the VPN servers and the shoot's VPN pods.
      - alert: TwinatRepeatedDrift
        # One flush repairs many objects, so this counts the minutes with a repair.
        expr: sum_over_time((sum without (object) (increase(twinat_drift_repairs_total[2m])) > bool 0)[30m:1m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Another program keeps changing twinat's rules or routes.
          description: "`twinat status` shows the last repair."
      - alert: TwinatConntrackNearlyFull
        expr: twinat_conntrack_entries / (twinat_conntrack_limit > 0) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The connection table is over 80% full.
          description: When it is full, new connections are dropped. Raise net.netfilter.nf_conntrack_max on the node.
      - alert: TwinatPodNotProgrammed
        expr: max without (reason) (twinat_node_pod_condition{reason!~"DryRun|Pending|GracePeriod"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A selected pod's settings are not in force.
          description: The pod's condition twinat/Programmed says why.
      - alert: TwinatNodeCutOff
        expr: twinat_node_api_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A node agent cannot watch the API server.
          description: Its pods keep their rules, but new pods get none.
      - alert: TwinatAgentMissing
        # An agent that has no pod is no target, so the second part asks kube-state-metrics.
        expr: up{container="twinat"} == 0 or up{job="twinat"} == 0 or kube_daemonset_status_number_unavailable{daemonset=~".*twinat.*"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An agent is not running.
          description: Nothing repairs its rules. On a node without its agent, new VPN pods get none.
