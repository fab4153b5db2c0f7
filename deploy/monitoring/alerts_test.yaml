# promtool test rules alerts_test.yaml. Each alert has a case that fires, and one that comes close.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series: [{series: 'mooring_oldest_wait_seconds{driver="d",reason="CannotFence"}', values: 0+60x30}]
    alert_rule_test:
      - alertname: MooringVolumeNeedsAPerson
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: critical, reason: CannotFence}
            exp_annotations:
              summary: A volume is held on a machine that may still write.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringvolumeneedsaperson
  - interval: 1m
    input_series: [{series: 'mooring_oldest_wait_seconds{driver="d",reason="CannotFence"}', values: 0+0x30}]
    alert_rule_test: [{alertname: MooringVolumeNeedsAPerson, eval_time: 20m}]
  - interval: 1m
    input_series: [{series: 'mooring_oldest_wait_seconds{driver="d",reason="AttachFailed"}', values: 0+60x30}]
    alert_rule_test:
      - alertname: MooringVolumeStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: warning, reason: AttachFailed}
            exp_annotations:
              summary: A volume has waited for ten minutes.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringvolumestuck
  - interval: 1m
    input_series: [{series: 'mooring_oldest_wait_seconds{driver="d",reason="AttachFailed"}', values: 300+0x30}]
    alert_rule_test: [{alertname: MooringVolumeStuck, eval_time: 20m}]
  - interval: 1m
    input_series: [{series: 'mooring_nodes{driver="d",state="Unreachable"}', values: 1+0x30}]
    alert_rule_test:
      - alertname: MooringNodeLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: warning}
            exp_annotations:
              summary: A silent node still holds volumes.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringnodelost
  - interval: 1m
    input_series: [{series: 'mooring_nodes{driver="d",state="Unreachable"}', values: 0+0x17 1+0x12}]
    alert_rule_test: [{alertname: MooringNodeLost, eval_time: 20m}]
  - interval: 1m
    input_series: [{series: 'mooring_outage_brake{driver="d"}', values: 1+0x30}]
    alert_rule_test:
      - alertname: MooringOutageBrakeOn
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: critical}
            exp_annotations:
              summary: Most nodes are silent, so volumes are not taken from any.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringoutagebrakeon
  - interval: 1m
    input_series: [{series: 'mooring_outage_brake{driver="d"}', values: 0+0x30}]
    alert_rule_test: [{alertname: MooringOutageBrakeOn, eval_time: 20m}]
  - interval: 1m
    input_series: [{series: 'mooring_forced_detaches_total{driver="d",evidence="Timeout"}', values: 0+0x9 1+0x20}]
    alert_rule_test:
      - alertname: MooringDetachedWithoutProof
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: warning}
            exp_annotations:
              summary: A volume was taken from a machine that may still write.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringdetachedwithoutproof
  - interval: 1m
    input_series: [{series: 'mooring_forced_detaches_total{driver="d",evidence="Timeout"}', values: 1+0x30}]
    alert_rule_test: [{alertname: MooringDetachedWithoutProof, eval_time: 20m}]
  - interval: 1m
    input_series: [{series: 'mooring_operation_duration_seconds_count{driver="d",operation="attach",result="error"}', values: 0+5x30}]
    alert_rule_test:
      - alertname: MooringCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: warning, operation: attach}
            exp_annotations:
              summary: Most calls to the driver fail.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringcallsfailing
  - interval: 1m
    input_series: [{series: 'mooring_operation_duration_seconds_count{driver="d",operation="attach",result="error"}', values: 5+0x30}]
    alert_rule_test: [{alertname: MooringCallsFailing, eval_time: 20m}]
  - interval: 1m
    input_series: [{series: 'mooring_uncovered_nodes{driver="d",way="probe"}', values: 2+0x30}]
    alert_rule_test:
      - alertname: MooringNodesNotCovered
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: info, way: probe}
            exp_annotations:
              summary: The death of some nodes would be noticed only at Kubernetes' pace.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringnodesnotcovered
  - interval: 1m
    input_series: [{series: 'mooring_uncovered_nodes{driver="d",way="probe"}', values: 0+0x30}]
    alert_rule_test: [{alertname: MooringNodesNotCovered, eval_time: 20m}]
  - interval: 1m
    input_series: [{series: 'mooring_outage_brake{driver="d"}', values: 0+0x3 stale}]
    alert_rule_test:
      - alertname: MooringAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {driver: d, severity: critical}
            exp_annotations:
              summary: No replica of Mooring is being scraped.
              runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringabsent
  - interval: 1m
    input_series: [{series: 'mooring_outage_brake{driver="d"}', values: 0+0x30}]
    alert_rule_test: [{alertname: MooringAbsent, eval_time: 20m}]
