# `firing` has every alert that fires at a time, with its labels. All others must be silent then.
- name: a healthy service, whose pod is replaced, and which fails one request in 200
  series:
    up{job="gatecal", instance="a"}: 1x20 0 stale
    up{job="gatecal", instance="b"}: _x15 0x3 1x300
    up{job="other", instance="c"}: 0x300
    gatecal_gate_health{job="gatecal", gate="g", health="ok"}: 1x300
    gatecal_gate_health{job="gatecal", gate="g", health="broken"}: 0x300
    gatecal_gate_state{job="gatecal", gate="g", state="fresh"}: 1x300
    gatecal_gate_state{job="gatecal", gate="g", state="missing"}: 0x300
    gatecal_last_look_timestamp_seconds{job="gatecal", gate="g"}: 0+60x300
    gatecal_log_dropped_rows_total{job="gatecal", gate="g"}: 7x300
    gatecal_request_seconds_count{job="gatecal", route="ask", status="200"}: 0+200x300
    gatecal_request_seconds_count{job="gatecal", route="ask", status="503"}: 0+1x300
    gatecal_request_seconds_count{job="gatecal", instance="b", route="readyz", status="503"}: _x15 0+12x8 96x300
  firing: { 22m: {}, 26m: {}, 34m: {}, 3h: {} }

- name: a gate is broken through a rollout, and is mended
  series:
    up{job="gatecal"}: 1x20
    gatecal_gate_health{job="gatecal", instance="a", gate="g", health="broken"}: 1x3 stale
    gatecal_gate_health{job="gatecal", instance="b", gate="g", health="broken"}: _x3 1x6 0x9
  firing:
    4m: {}
    6m: { GateIsBroken: { job: gatecal, gate: g } }
    11m: {}

- name: a gate has no record
  series:
    up{job="gatecal"}: 1x10
    gatecal_gate_state{job="gatecal", gate="g", state="missing"}: 1x10
  firing:
    4m: {}
    6m: { GateHasNoRecord: { job: gatecal, gate: g } }

- name: a gate needs attention for a day, through a rollout
  step: 1h
  series:
    up{job="gatecal"}: 1x30
    gatecal_gate_health{job="gatecal", instance="a", gate="g", health="ok"}: 0x12
    gatecal_gate_health{job="gatecal", instance="b", gate="g", health="ok"}: _x12 0x14 1x3
    gatecal_gate_health{job="gatecal", instance="b", gate="fine", health="ok"}: 1x30
  firing:
    23h: {}
    25h: { GateNeedsAttention: { job: gatecal, gate: g } }
    28h: {}

- name: the daemon stops
  series:
    up{job="gatecal"}: 1x130
    gatecal_last_look_timestamp_seconds{job="gatecal", gate="g"}: 0x130
  firing:
    119m: {}
    121m: { DaemonHasStoppedLooking: { job: gatecal, gate: g } }

- name: the log loses rows once
  series:
    up{job="gatecal"}: 1x30
    gatecal_log_dropped_rows_total{job="gatecal", gate="g"}: 0x4 3x25
  firing:
    4m: {}
    6m: { LogLosesRows: { job: gatecal, gate: g } }
    25m: {}

- name: the only server dies, or refuses the token
  series:
    up{job="gatecal", instance="a"}: 1x4 0x20 1x5
  firing:
    6m: {}
    8m: { ServiceIsDown: { job: gatecal } }
    20m: { ServiceIsDown: { job: gatecal }, ServerIsDown: { job: gatecal, instance: a } }
    30m: {}

- name: a proxy's pods are all gone, while another job runs
  series:
    up{job="gatecal", instance="a"}: 1x70
    up{job="gatecal-proxy", instance="b"}: 1x4 stale
  firing:
    6m: {}
    8m: { ServiceIsDown: { job: gatecal-proxy } }
    1h: { ServiceIsDown: { job: gatecal-proxy } }

- name: no pod was ever found
  series:
    up{job="other"}: 1x10
  firing:
    4m: {}
    6m: { NothingIsScraped: {} }

- name: one of two servers keeps crashing
  series:
    up{job="gatecal", instance="a"}: 1x20
    up{job="gatecal", instance="b"}: 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1
  firing:
    9m: {}
    15m: { ServerIsDown: { job: gatecal, instance: b } }

- name: a server never loads its model
  series:
    up{job="gatecal", instance="a"}: 1x20
    gatecal_request_seconds_count{job="gatecal", instance="a", route="readyz", status="503"}: 0+12x20
  firing:
    14m: {}
    17m: { ServerIsNotReady: { job: gatecal, instance: a } }

- name: one request in 20 fails, among many more probes
  series:
    up{job="gatecal"}: 1x10
    gatecal_request_seconds_count{job="gatecal", route="healthz", status="200"}: 0+500x10
    gatecal_request_seconds_count{job="gatecal", route="ask", status="200"}: 0+19x10
    gatecal_request_seconds_count{job="gatecal", route="none", status="503"}: 0+1x10
  firing:
    4m: {}
    7m: { RequestsAreRefused: { job: gatecal } }
