# promtool test rules alerts.test.yaml
# In each case the end "bad" must fire, though not before its time, and the end "good" never.
rule_files: [../chart/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: unready
    interval: 1m
    input_series:
      - {series: 'twinat_ready{pod="bad"}', values: 1 0x20}
      - {series: 'twinat_ready{pod="good"}', values: 0 0 0 1 0 0 1x20}
    promql_expr_test:
      - expr: &firing 'count by (alertname, pod, severity) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TwinatUnready", pod="bad", severity="critical"}', value: 1}]

  - name: a mismatch, but not a silent peer
    interval: 1m
    input_series:
      - {series: 'twinat_peer_state{pod="bad", state="mismatch"}', values: 0 1x20}
      - {series: 'twinat_peer_state{pod="good", state="mismatch"}', values: 0x20}
      - {series: 'twinat_peer_state{pod="good", state="silent"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TwinatPlanMismatch", pod="bad", severity="critical"}', value: 1}]

  - name: a site that mismatches, but not one that does so while a change is rolled out
    interval: 1m
    input_series:
      - {series: 'twinat_site_mismatch{pod="hub", site="bad"}', values: 0 1x20}
      - {series: 'twinat_site_mismatch{pod="hub", site="good"}', values: 0 1 1 1 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: 'count by (alertname, site) (ALERTS{alertstate="firing"})'
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TwinatSiteMismatch", site="bad"}', value: 1}]

  - name: a hub names each site that is lost
    interval: 1m
    input_series:
      - {series: 'twinat_peer_reachable{pod="hub", peer="bad"}', values: 1 0x20}
      - {series: 'twinat_peer_reachable{pod="hub", peer="good"}', values: 1x20}
    promql_expr_test:
      - expr: 'count by (alertname, peer) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples: [{labels: '{alertname="TwinatPeerLost", peer="bad"}', value: 1}]

  - name: a lost peer, but not one that is back at once or was never heard
    interval: 1m
    input_series:
      - {series: 'twinat_peer_reachable{pod="bad", peer="shoot"}', values: 1 0x20}
      - {series: 'twinat_peer_reachable{pod="good", peer="shoot"}', values: 1 0 1x20}
      - {series: 'twinat_peer_state{pod="vpn2", state="silent"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples: [{labels: '{alertname="TwinatPeerLost", pod="bad", severity="critical"}', value: 1}]

  - name: all tunnels down, but not one of two
    interval: 1m
    input_series:
      - {series: 'twinat_tunnel_up{pod="bad", device="tun0"}', values: 1 0x20}
      - {series: 'twinat_tunnel_up{pod="good", device="tap0"}', values: 0x20}
      - {series: 'twinat_tunnel_up{pod="good", device="tap1"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TwinatTunnelDown", pod="bad", severity="critical"}', value: 1}]

  - name: all paths down, but not one of two
    interval: 1m
    input_series:
      - {series: 'twinat_path_up{pod="bad", path="tap0"}', values: 0x20}
      - {series: 'twinat_path_up{pod="bad", path="tap1"}', values: 1 0x20}
      - {series: 'twinat_path_up{pod="good", path="tap0"}', values: 0x20}
      - {series: 'twinat_path_up{pod="good", path="tap1"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples: [{labels: '{alertname="TwinatNoPath", pod="bad", severity="critical"}', value: 1}]

  - name: repeated drift, but not one large repair
    interval: 1m
    input_series:
      - {series: 'twinat_drift_repairs_total{pod="bad", object="route"}', values: 0x3 1x4 2x4 3x4 4x4 5x4 6x4}
      - {series: 'twinat_drift_repairs_total{pod="good", object="rule"}', values: 0x3 40x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 29m
        exp_samples: [{labels: '{alertname="TwinatRepeatedDrift", pod="bad", severity="warning"}', value: 1}]

  - name: conntrack nearly full, but not without a limit
    interval: 1m
    input_series:
      - {series: 'twinat_conntrack_entries{pod="bad"}', values: 800 801x20}
      - {series: 'twinat_conntrack_limit{pod="bad"}', values: 1000x20}
      - {series: 'twinat_conntrack_entries{pod="good"}', values: 900x20}
      - {series: 'twinat_conntrack_limit{pod="good"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TwinatConntrackNearlyFull", pod="bad", severity="warning"}', value: 1}]

  - name: a refused pod, but not a dry run
    interval: 1m
    input_series:
      - {series: 'twinat_node_pod_condition{pod="bad", reason="InvalidSettings"}', values: _ 0x20}
      - {series: 'twinat_node_pod_condition{pod="good", reason="DryRun"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TwinatPodNotProgrammed", pod="bad", severity="warning"}', value: 1}]

  - name: a lost API server, but not its restart
    interval: 1m
    input_series:
      - {series: 'twinat_node_api_up{pod="bad"}', values: 1 0x20}
      - {series: 'twinat_node_api_up{pod="good"}', values: 1 0 0 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="TwinatNodeCutOff", pod="bad", severity="warning"}', value: 1}]

  - name: an agent that is down or has no pod, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{pod="bad", container="twinat"}', values: 1 0x20}
      - {series: 'up{pod="bad", job="twinat"}', values: 1 0x20}
      - {series: 'up{pod="good", container="twinat"}', values: 1 0 0 1x20}
      - {series: 'up{pod="good", container="other"}', values: 0x20}
      - {series: 'kube_daemonset_status_number_unavailable{pod="bad", daemonset="twinat"}', values: 0 1x20}
      - {series: 'kube_daemonset_status_number_unavailable{pod="good", daemonset="other"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TwinatAgentMissing", pod="bad", severity="critical"}', value: 3}]
