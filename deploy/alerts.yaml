groups:
  - name: gatecal
    rules:
      - alert: GateIsBroken
        expr: gatecal_gate_health{health="broken"} == 1 or gatecal_gate_state{state="missing"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Gate {{ $labels.gate }} is {{ $labels.health }}{{ $labels.state }}. Run gatecal status."
      - alert: GateHoldsForLong
        expr: gatecal_gate_state{state="holding"} == 1
        for: 3d
        labels: { severity: warning }
        annotations:
          summary: "Gate {{ $labels.gate }} still serves its old pool or model. It may need labels."
      - alert: GateIsNotCertified
        expr: gatecal_gate_certified == 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "Gate {{ $labels.gate }} carries no guarantee."
      - alert: DaemonHasStoppedLooking
        expr: time() - gatecal_last_look_timestamp_seconds > 7200
        labels: { severity: warning }
        annotations:
          summary: "Nothing has checked gate {{ $labels.gate }} for two hours. Is gatecal serve running?"
      - alert: LogLosesRows
        expr: increase(gatecal_log_dropped_rows_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The log of gate {{ $labels.gate }} is losing rows. Check its disk."
      - alert: RequestsAreRefused
        expr: >
          sum by (job) (rate(gatecal_request_seconds_count{status=~"5..", route!="readyz"}[5m]))
          / sum by (job) (rate(gatecal_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the requests fail. The servers may be full."
