# For `promtool test rules`. Each alert fires when it should, and a near miss stays silent.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: lag is summed over partitions but not over servers, and resolves
    interval: 1m
    input_series:
      - { series: 'habitus_source_lag_messages{job="a",partition="0"}', values: 6000x9 0x5 }
      - { series: 'habitus_source_lag_messages{job="a",partition="1"}', values: 6000x9 0x5 }
      - { series: 'habitus_source_lag_messages{job="b",partition="0",instance="1"}', values: 6000x9 }
      - { series: 'habitus_source_lag_messages{job="b",partition="0",instance="2"}', values: 6000x9 }
      - { series: 'habitus_reader_behind_seconds{job="a",reader="daily"}', values: 0+60x9 1x5 }
      - { series: 'habitus_reader_behind_seconds{job="a",reader="live"}', values: 15x15 }
    promql_expr_test:
      - expr: &firing count by (alertname, job, reader, type, model) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="HabitusLag",job="a"}', value: 1 }
          - { labels: '{alertname="HabitusReaderBehind",job="a",reader="daily"}', value: 1 }
      - { expr: *firing, eval_time: 11m, exp_samples: [] }

  - name: a watermark that stands still
    interval: 1m
    input_series:
      - { series: 'habitus_watermark_timestamp_seconds{job="a"}', values: 0+60x9 540x40 }
      - { series: 'habitus_watermark_timestamp_seconds{job="b"}', values: 0+60x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 35m, exp_samples: [] }
      - expr: *firing
        eval_time: 45m
        exp_samples: [{ labels: '{alertname="HabitusWatermarkStalled",job="a"}', value: 1 }]

  - name: rejections matter as a share of the input, and only above a handful
    interval: 1m
    input_series:
      - { series: 'habitus_input_read_total{job="a"}', values: 0+1000x30 }
      - { series: 'habitus_input_rejected_total{job="a"}', values: 0+20x30 }
      - { series: 'habitus_input_read_total{job="b"}', values: 0+1000x30 }
      - { series: 'habitus_input_rejected_total{job="b"}', values: 0+5x30 }
      - { series: 'habitus_input_read_total{job="c"}', values: 0+1x30 }
      - { series: 'habitus_input_rejected_total{job="c"}', values: 0x9 3x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="HabitusRejections",job="a"}', value: 1 }]

  - name: one output that is left out fires for an hour
    interval: 1m
    input_series:
      - { series: 'habitus_outputs_oversized_total{job="a"}', values: 0x9 1x70 }
      - { series: 'habitus_outputs_oversized_total{job="b"}', values: 3x80 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="HabitusOutputLost",job="a"}', value: 1 }]
      - { expr: *firing, eval_time: 75m, exp_samples: [] }

  - name: a feed dies at hour 4 of a day that ends at hour 8
    interval: 5m
    input_series:
      - { series: 'habitus_volume_today{job="a",type="dies"}', values: 0+10x47 480x47 0x20 }
      - { series: 'habitus_volume_usual_by_now{job="a",type="dies"}', values: 0+10x95 0+10x20 }
      - { series: 'habitus_volume_today{job="a",type="slow"}', values: 0+5x95 0+5x20 }
      - { series: 'habitus_volume_usual_by_now{job="a",type="slow"}', values: 0+10x95 0+10x20 }
      - { series: 'habitus_volume_today{job="a",type="rare"}', values: 0x116 }
      - { series: 'habitus_volume_usual_by_now{job="a",type="rare"}', values: 0+0.4x95 0+0.4x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5h, exp_samples: [] }
      - expr: *firing
        eval_time: 6h30m
        exp_samples: &quiet
          - { labels: '{alertname="HabitusEventTypeQuiet",job="a",type="dies"}', value: 1 }
      - { expr: *firing, eval_time: 9h, exp_samples: *quiet }

  - name: no input at all
    interval: 5m
    input_series:
      - { series: 'habitus_input_read_total{job="a"}', values: 7x110 }
      - { series: 'habitus_input_read_total{job="b"}', values: 7x50 8x60 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9h
        exp_samples: [{ labels: '{alertname="HabitusNoInput",job="a"}', value: 1 }]

  - name: accuracy is judged once there are enough predictions
    interval: 5m
    input_series:
      - { series: 'habitus_accuracy_advantage{job="a",model="falls"}', values: 0.3x80 0.1x20 }
      - { series: 'habitus_accuracy_scored{job="a",model="falls"}', values: 5000x101 }
      - { series: 'habitus_accuracy_advantage{job="a",model="dips"}', values: 0.3x80 0.2x20 }
      - { series: 'habitus_accuracy_scored{job="a",model="dips"}', values: 5000x101 }
      - { series: 'habitus_accuracy_advantage{job="a",model="loses"}', values: -0.1x101 }
      - { series: 'habitus_accuracy_scored{job="a",model="loses"}', values: 5000x101 }
      - { series: 'habitus_accuracy_advantage{job="a",model="ties"}', values: -0.001x101 }
      - { series: 'habitus_accuracy_scored{job="a",model="ties"}', values: 5000x101 }
      - { series: 'habitus_accuracy_baseline{job="a",model="falls"}', values: 0.5x101 }
      - { series: 'habitus_accuracy_baseline{job="a",model="dips"}', values: 0.5x101 }
      - { series: 'habitus_accuracy_baseline{job="a",model="loses"}', values: 0.5x101 }
      - { series: 'habitus_accuracy_baseline{job="a",model="ties"}', values: 0.5x101 }
      - { series: 'habitus_accuracy_baseline{job="a",model="young"}', values: 0.5x101 }
      - { series: 'habitus_accuracy_advantage{job="a",model="young"}', values: -0.1x101 }
      - { series: 'habitus_accuracy_scored{job="a",model="young"}', values: 20x101 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8h
        exp_samples:
          - { labels: '{alertname="HabitusAccuracyFalling",job="a",model="falls"}', value: 1 }
          - { labels: '{alertname="HabitusAccuracyFalling",job="a",model="loses"}', value: 1 }

  - name: stuck, silent and blind processes
    interval: 1m
    input_series:
      - { series: 'habitus_worker_ready{job="habitus-workers",instance="1"}', values: 0x10 }
      - { series: 'habitus_worker_ready{job="habitus-workers",instance="2"}', values: 0x2 1x8 }
      - { series: 'up{job="habitus"}', values: 0x10 }
      - { series: 'up{job="another"}', values: 0x10 }
      - { series: 'habitus_status_up{job="habitus-b"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="HabitusWorkerStuck",job="habitus-workers"}', value: 1 }
          - { labels: '{alertname="HabitusUnobserved",job="habitus"}', value: 1 }
          - { labels: '{alertname="HabitusUnobserved",job="habitus-b"}', value: 1 }
