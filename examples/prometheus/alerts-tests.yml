rule_files: [alerts.yml]
tests:
  - interval: 5m
    input_series:
      - {series: 'ortpolicy_model_degraded{host="well",model="speech",state="ok"}', values: 0x4}
      - {series: 'ortpolicy_model_degraded{host="blocked",model="speech",state="denied"}', values: 1x4}
      - {series: 'ortpolicy_model_degraded{host="building",model="speech",state="crashed"}', values: _ _ _ 1 1}
      - {series: 'ortpolicy_model_degraded{host="dead",model="speech",state="crashed"}', values: 1x4}
      # Its cause changes, and the alert's clock runs on.
      - {series: 'ortpolicy_model_degraded{host="slow",model="speech",state="moved"}', values: 1 1 stale}
      - {series: 'ortpolicy_model_degraded{host="slow",model="speech",state="fallback"}', values: _ _ 1 1 1}
    alert_rule_test:
      - alertname: ModelDoesNotAnswer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {host: dead, model: speech, severity: critical}
            exp_annotations:
              summary: speech does not answer on dead
              description: "`ortpolicy audit status --degraded` says why."
      - alertname: ModelIsDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {host: slow, model: speech, severity: warning}
            exp_annotations:
              summary: speech is not where it should be on slow
              description: "`ortpolicy audit status --degraded` says why, and what changed."

  - interval: 5m
    input_series:
      - {series: ortpolicy_audit_unread, values: 0x12 1x13}
    alert_rule_test:
      - {alertname: AuditLogsAreNotRead, eval_time: 1h}
      - alertname: AuditLogsAreNotRead
        eval_time: 2h10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The fleet's status is incomplete, old or missing
              description: "Run `ortpolicy audit status` by hand: it names each damaged line and unreadable folder."

  - name: a timer dies after an hour, and its file stays
    interval: 5m
    input_series:
      - {series: ortpolicy_audit_unread, values: 0x40}
      - {series: ortpolicy_audit_read_timestamp_seconds, values: 0+300x12 3600x28}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 2h}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="AuditLogsAreNotRead"}', value: 1}]

  - name: after two hours, one host slows down, one fails and one falls silent
    interval: 5m
    input_series:
      - {series: ortpolicy_audit_unread, values: 0x40}
      - {series: 'ortpolicy_calls_total{host="well"}', values: 0+100x40}
      - {series: 'ortpolicy_call_errors_total{host="well"}', values: 0+1x40}
      - {series: 'ortpolicy_call_duration_seconds_bucket{host="well",le="0.01"}', values: 0+100x40}
      - {series: 'ortpolicy_call_duration_seconds_bucket{host="well",le="0.1"}', values: 0+100x40}
      - {series: 'ortpolicy_call_duration_seconds_bucket{host="well",le="+Inf"}', values: 0+100x40}
      - {series: 'ortpolicy_call_duration_seconds_bucket{host="slow",le="0.01"}', values: 0+100x24 2400x16}
      - {series: 'ortpolicy_call_duration_seconds_bucket{host="slow",le="0.1"}', values: 0+100x40}
      - {series: 'ortpolicy_call_duration_seconds_bucket{host="slow",le="+Inf"}', values: 0+100x40}
      - {series: 'ortpolicy_calls_total{host="failing"}', values: 0+100x40}
      - {series: 'ortpolicy_call_errors_total{host="failing"}', values: 0x24 0+10x16}
      - {series: 'ortpolicy_calls_total{host="silent"}', values: 0+100x24 2400x16}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 2h}
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 3h5m
        exp_samples:
          - {labels: '{alertname="ModelIsSlower",host="slow"}', value: 1}
          - {labels: '{alertname="ModelCallsFail",host="failing"}', value: 1}
          - {labels: '{alertname="ModelIsSilent",host="silent"}', value: 1}
