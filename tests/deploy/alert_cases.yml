# Unit tests of the alert rules, for `promtool test rules`. Each case lists every alert that fires.
rule_files:
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 1m

tests:
  - name: an idle owner and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'streamdedup_info{job="news",instance="a"}', values: 1x60}
      - {series: 'streamdedup_state{job="news",instance="a",shard="0",state="owner"}', values: 1x60}
      - {series: 'streamdedup_state{job="news",instance="b",shard="0",state="owner"}', values: 0x60}
      - {series: 'streamdedup_state{job="news",instance="worker",state="owner"}', values: 0x60}
      - {series: 'streamdedup_lag_messages{job="news",instance="a",shard="0"}', values: 0x60}
      - {series: 'streamdedup_transactions_total{job="news",instance="a",outcome="committed"}', values: 7x60}
      - {series: 'streamdedup_messages_total{job="news",instance="a",verdict="duplicate"}', values: 7x60}
      - {series: 'streamdedup_dead_letters_total{job="news",instance="a",reason="no-text"}', values: 7x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 50m, exp_samples: []}

  - name: a takeover is quiet, but losing both processes is not
    interval: 1m
    input_series:
      - {series: 'streamdedup_info{job="news",instance="b"}', values: 1x19 stale}
      - {series: 'streamdedup_state{job="news",instance="a",shard="0",state="owner"}', values: 1x9 stale}
      - {series: 'streamdedup_state{job="news",instance="b",shard="0",state="owner"}', values: 0x10 1x8 stale}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, shard, reason) (ALERTS{alertstate="firing"})', eval_time: 12m, exp_samples: []}
      - expr: *firing
        eval_time: 26m
        exp_samples:
          - {labels: '{alertname="StreamdedupNoOwner",shard="0"}', value: 1}
          - {labels: '{alertname="StreamdedupAbsent"}', value: 1}

  - name: one shard of two has only a standby
    interval: 1m
    input_series:
      - &present {series: 'streamdedup_info{job="news",instance="a"}', values: 1x200}
      - {series: 'streamdedup_state{job="news",instance="a",shard="0",state="owner"}', values: 1x10}
      - {series: 'streamdedup_state{job="news",instance="a",shard="1",state="owner"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="StreamdedupNoOwner",shard="1"}', value: 1}]}

  - name: a sharded app loses its last worker
    interval: 1m
    input_series:
      - {series: 'streamdedup_info{job="news",instance="a",role="decide"}', values: 1x20}
      - {series: 'streamdedup_state{job="news",instance="worker",state="fingerprinting"}', values: 1x9 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="StreamdedupNoWorker"}', value: 1}]}

  - name: a short outage is quiet, and a feed that is held up most of the time is not
    interval: 20s
    input_series:
      - *present
      - {series: 'streamdedup_blocked{job="news",instance="a"}', values: 0x14 1x5 0x14 1x4 0 1x4 0 1x4 0 1x4 0 1x4}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 19m, exp_samples: [{labels: '{alertname="StreamdedupStalled"}', value: 1}]}

  - name: a busy feed falls silent
    interval: 1m
    input_series:
      - *present
      - {series: 'streamdedup_messages_total{job="news",instance="a",verdict="unique"}', values: 0+100x20 2000x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 45m, exp_samples: []}
      - {expr: *firing, eval_time: 55m, exp_samples: [{labels: '{alertname="StreamdedupSilent"}', value: 1}]}

  - name: lag is judged against the rate
    interval: 1m
    input_series:
      - *present
      - {series: 'streamdedup_lag_messages{job="news",instance="a",shard="0"}', values: 20000x20 40000x20}
      - {series: 'streamdedup_messages_total{job="news",instance="a",verdict="unique"}', values: 0+6000x41}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="StreamdedupLagging"}', value: 1}]}

  - name: only the common kind of dead letter is raised
    interval: 1m
    input_series:
      - *present
      - {series: 'streamdedup_messages_total{job="news",instance="a",verdict="unique"}', values: 0+1000x20}
      - {series: 'streamdedup_dead_letters_total{job="news",instance="a",reason="no-text"}', values: 0+50x20}
      - {series: 'streamdedup_dead_letters_total{job="news",instance="a",reason="malformed"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="StreamdedupDeadLetters",reason="no-text"}', value: 1}]

  - name: a steady 40% of duplicates is normal, and a jump to 90% is not
    interval: 1m
    input_series:
      - *present
      - {series: 'streamdedup_messages_total{job="news",instance="a",verdict="unique"}', values: 0+60x120 7210+10x40}
      - {series: 'streamdedup_messages_total{job="news",instance="a",verdict="duplicate"}', values: 0+40x120 4890+90x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 120m, exp_samples: []}
      - {expr: *firing, eval_time: 145m, exp_samples: [{labels: '{alertname="StreamdedupDuplicateShareJump"}', value: 1}]}
