# One app is one Prometheus job: give all of an app's processes the same `job` label.
groups:
  - name: streamdedup
    rules:
      - alert: StreamdedupNoOwner
        # The look-back keeps the shard in view after its last process has gone.
        expr: |
          max by (job, shard) (last_over_time(streamdedup_state{state="owner", shard!=""}[1h]))
          unless on (job, shard) (streamdedup_state{state="owner"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.job }} has no owner"
          description: Nothing is being routed. See whether a process is restoring, then read the logs.

      - alert: StreamdedupNoWorker
        # The shards have no lag then, since nothing reaches them.
        expr: |
          max by (job) (streamdedup_info{role="decide"})
          unless on (job) (streamdedup_state{state="fingerprinting"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} has no fingerprint worker"
          description: Nobody is reading the input. Start a process with --role fingerprint.

      - alert: StreamdedupAbsent
        expr: absent(streamdedup_info)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No streamdedup process is being scraped
          description: Every process is down, or Prometheus cannot reach the metrics port (see --metrics-host).

      - alert: StreamdedupStalled
        # Each process compares the committed offsets with the input's end, so this holds whatever stopped the feed.
        # It is an average, so a retry that clears the problem for a moment does not reset it.
        expr: max by (job) (avg_over_time(streamdedup_blocked[3m])) > 0.5
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} is not moving its feed"
          description: The status page, /readyz and the log name the cause.

      - alert: StreamdedupSilent
        # Nothing waits, so the service cannot tell a quiet feed from a dead producer or a transaction left open.
        expr: |
          sum by (job) (increase(streamdedup_messages_total[30m])) == 0
          and sum by (job) (increase(streamdedup_messages_total[1d])) > 1000
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has had no message for 30 minutes"
          description: See whether the producers are running, and whether one has left a transaction open.

      - alert: StreamdedupLagging
        # More than five minutes of work behind, at the present rate.
        expr: |
          sum by (job) (streamdedup_lag_messages)
          > clamp_min(300 * sum by (job) (rate(streamdedup_messages_total[5m])), 1000)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanize }} messages behind"
          description: streamdedup_stage_seconds_total shows which stage takes the time.

      - alert: StreamdedupDeadLetters
        expr: |
          sum by (job, reason) (rate(streamdedup_dead_letters_total[10m]))
          / on (job) group_left sum by (job) (rate(streamdedup_messages_total[10m]))
          > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.job }} is dead letters ({{ $labels.reason }})"
          description: streamdedup redrive lists them with their reasons, and sends them back after a fix.

      - record: job:streamdedup_duplicates:ratio_rate15m
        expr: |
          sum by (job) (rate(streamdedup_messages_total{verdict="duplicate"}[15m]))
          / (sum by (job) (rate(streamdedup_messages_total[15m])) > 0)

      - alert: StreamdedupDuplicateShareJump
        expr: |
          job:streamdedup_duplicates:ratio_rate15m
          > 0.2 + avg_over_time(job:streamdedup_duplicates:ratio_rate15m[1d] offset 30m)
          and on (job) sum by (job) (increase(streamdedup_messages_total[15m])) > 200
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.job }} is duplicates, far above the past day"
          description: A producer may be replaying, or a crawler fetching one page. The console shows the top stories.
