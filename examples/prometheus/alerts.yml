# Alerts on what `ortpolicy audit status` serves with `--listen`, or prints with `--format prometheus`.
# Those on calls need `--listen`. Check them with
#   promtool check rules alerts.yml && promtool test rules alerts-tests.yml
#
# Each takes the `max` over instances, since several sidecars may read one node's folder.
groups:
  - name: ortpolicy
    rules:
      # In a copy of a folder, a slow build looks like a crash until it ends, so this waits.
      - alert: ModelDoesNotAnswer
        expr: max by (host, service, model) (ortpolicy_model_degraded{state=~"failed|crashed|hung"}) == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} does not answer on {{ $labels.host }}"
          description: "`ortpolicy audit status --degraded` says why."

      # A `deny` is somebody's decision, so `denied` wakes nobody.
      - alert: ModelIsDegraded
        expr: max by (host, service, model) (ortpolicy_model_degraded{state!~"failed|crashed|hung|denied"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} is not where it should be on {{ $labels.host }}"
          description: "`ortpolicy audit status --degraded` says why, and what changed."

      # The 95th percentile is over three times what it was in the day before. One bucket is up to 2.5 wide.
      - alert: ModelIsSlower
        expr: |
          histogram_quantile(0.95, max by (host, service, model, le) (
            rate(ortpolicy_call_duration_seconds_bucket[15m])))
          > 3 * histogram_quantile(0.95, max by (host, service, model, le) (
            rate(ortpolicy_call_duration_seconds_bucket[1d] offset 1h)))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} has slowed down on {{ $labels.host }}"
          description: "`ortpolicy audit status` says what changed."

      - alert: ModelCallsFail
        expr: |
          max by (host, service, model) (rate(ortpolicy_call_errors_total[15m]))
          > 0.05 * max by (host, service, model) (rate(ortpolicy_calls_total[15m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over 5% of the calls of {{ $labels.model }} fail on {{ $labels.host }}"
          description: "The program's own log has the errors."

      # It served over 1,000 calls in the day before, and has served none for an hour.
      - alert: ModelIsSilent
        expr: |
          max by (host, service, model) (increase(ortpolicy_calls_total[1h])) == 0
          and max by (host, service, model) (increase(ortpolicy_calls_total[1d] offset 1h)) > 1000
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} gets no calls on {{ $labels.host }}"
          description: "`ortpolicy audit status` says whether any of its processes is alive."

      # A file that a dead timer left behind goes on being scraped, so its age counts too.
      - alert: AuditLogsAreNotRead
        expr: |
          ortpolicy_audit_unread > 0
          or time() - ortpolicy_audit_read_timestamp_seconds > 1800
          or absent(ortpolicy_audit_unread)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The fleet's status is incomplete, old or missing"
          description: "Run `ortpolicy audit status` by hand: it names each damaged line and unreadable folder."
