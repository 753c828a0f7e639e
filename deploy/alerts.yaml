groups:
  # These are by gate and not by pod, so that a rollout does not start their clocks again.
  - name: gatecal-gates
    rules:
      - alert: GateIsBroken
        expr: max by (job, gate) (gatecal_gate_health{health="broken"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Gate {{ $labels.gate }} is broken. GET /v1/gates says why."
      - alert: GateHasNoRecord
        expr: max by (job, gate) (gatecal_gate_state{state="missing"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Gate {{ $labels.gate }} has no record to serve. Run gatecal status."
      - alert: GateNeedsAttention
        expr: min by (job, gate) (gatecal_gate_health{health="ok"}) == 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "Gate {{ $labels.gate }} has not been ok for a day. GET /v1/gates gives the next step."
      - alert: DaemonHasStoppedLooking
        expr: time() - max by (job, gate) (gatecal_last_look_timestamp_seconds) > 7200
        labels: { severity: warning }
        annotations:
          summary: "Nothing has checked gate {{ $labels.gate }} for two hours. Is gatecal serve running?"
      - alert: LogLosesRows
        expr: sum by (job, gate) (increase(gatecal_log_dropped_rows_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The log of gate {{ $labels.gate }} is losing rows. Check its disk or bucket."

  - name: gatecal-servers
    rules:
      # A job whose pods are all gone has no `up` at all, so the last day says which jobs to expect.
      - alert: ServiceIsDown
        expr: >
          max by (job) (present_over_time(up{job=~"gatecal.*"}[1d]))
          unless max by (job) (up{job=~"gatecal.*"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No server of {{ $labels.job }} can be scraped. They are dead or gone, or the token is wrong."
      - alert: NothingIsScraped
        expr: absent_over_time(up{job=~"gatecal.*"}[1d])
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus finds no gatecal server. Check the job's name, its namespace and the pods' labels."
      # The average catches a server that keeps crashing too. `and up` leaves out the pods that are gone.
      - alert: ServerIsDown
        expr: avg_over_time(up{job=~"gatecal.*"}[5m]) < 0.5 and up
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Server {{ $labels.instance }} is dead, or keeps crashing."
      # A server that is not ready gets no requests, so none fails.
      - alert: ServerIsNotReady
        expr: sum by (job, instance) (rate(gatecal_request_seconds_count{route="readyz", status="503"}[5m])) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Server {{ $labels.instance }} does not get ready. Its output says why."
      - alert: RequestsAreRefused
        expr: >
          sum by (job) (rate(gatecal_request_seconds_count{route!~"healthz|readyz|metrics", status=~"5.."}[5m]))
          / sum by (job) (rate(gatecal_request_seconds_count{route!~"healthz|readyz|metrics"}[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the requests to {{ $labels.job }} fail. The servers may be full."
