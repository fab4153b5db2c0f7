# Prometheus rules. For the Prometheus operator, this is the spec of a PrometheusRule.
groups:
  - name: mooring
    rules:
      - alert: MooringVolumeNeedsAPerson
        expr: max by (driver, reason) (mooring_oldest_wait_seconds{reason=~"CannotFence|NodeIDChanged"}) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A volume is held on a machine that may still write.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringvolumeneedsaperson
      - alert: MooringVolumeStuck
        expr: max by (driver, reason) (mooring_oldest_wait_seconds{reason!~"CannotFence|NodeIDChanged"}) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A volume has waited for ten minutes.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringvolumestuck
      - alert: MooringNodeLost
        expr: max by (driver) (mooring_nodes{state=~"Unreachable|Vanished"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A silent node still holds volumes.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringnodelost
      - alert: MooringOutageBrakeOn
        expr: max by (driver) (mooring_outage_brake) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Most nodes are silent, so volumes are not taken from any.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringoutagebrakeon
      - alert: MooringDetachedWithoutProof
        expr: sum by (driver) (increase(mooring_forced_detaches_total{evidence="Timeout"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A volume was taken from a machine that may still write.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringdetachedwithoutproof
      - alert: MooringCallsFailing
        expr: sum by (driver, operation) (rate(mooring_operation_duration_seconds_count{result=~"error|timeout"}[10m])) / sum by (driver, operation) (rate(mooring_operation_duration_seconds_count[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most calls to the driver fail.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringcallsfailing
      - alert: MooringNodesNotCovered
        expr: max by (driver, way) (mooring_uncovered_nodes) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The death of some nodes would be noticed only at Kubernetes' pace.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringnodesnotcovered
      - alert: MooringAbsent
        expr: group by (driver) (max_over_time(mooring_outage_brake[1d])) unless group by (driver) (mooring_outage_brake)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Mooring is being scraped.
          runbook_url: https://github.com/k8s-mooring/mooring/blob/main/docs/monitoring.md#mooringabsent
