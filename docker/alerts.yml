groups:
  - name: sentinel
    rules:
      - alert: SentinelCallHeldTooLong
        expr: max(sentinel_approvals_longest_wait_seconds) > 3600
        labels: { severity: warning }
        annotations:
          summary: "A call has waited over an hour for approval. See `sentinel approvals list`."
      - alert: SentinelServerDown
        expr: sentinel_server_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The server {{ $labels.server }} is not ready. `sentinel servers` says why."
      - alert: SentinelLedgerFailing
        expr: increase(sentinel_ledger_failed_writes_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot record calls, so they do not run. Check its database and its log."
      - alert: SentinelConfigRefused
        expr: sentinel_config_stale == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} still runs its previous config. `sentinel check` says why."
