# Every server of a deployment reports the same figures, so rules take the maximum over them.
# Give each deployment a job of its own, whose name begins with "habitus".
groups:
  - name: habitus
    rules:
      - alert: HabitusLag
        expr: sum by (job) (max by (job, topic, partition) (habitus_source_lag_messages)) > 10000
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} messages wait to be routed. Start workers, or add routers."

      - alert: HabitusReaderBehind
        expr: max by (job, reader) (habitus_reader_behind_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.reader }} reader is behind, or no worker is running."

      - alert: HabitusWatermarkStalled
        expr: >-
          max by (job) (habitus_watermark_timestamp_seconds)
          <= max by (job) (habitus_watermark_timestamp_seconds offset 30m)
        labels: { severity: warning }
        annotations:
          summary: Event time has not moved for 30 minutes, so no day can close.

      - alert: HabitusRejections
        expr: >-
          max by (job) (increase(habitus_input_rejected_total[15m])) > 10
          > 0.01 * max by (job) (increase(habitus_input_read_total[15m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of the input is rejected. `habitus tail rejected` shows why.

      - alert: HabitusOutputLost
        expr: max by (job) (increase(habitus_outputs_oversized_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: An output was too large for its topic, which the worker's log names.

      # The first half sees a feed that dies during the day, and the second one that stays dead.
      - alert: HabitusEventTypeQuiet
        expr: >-
          max by (job, type) (
            habitus_volume_today - habitus_volume_today offset 2h
              < 0.1 * (habitus_volume_usual_by_now - habitus_volume_usual_by_now offset 2h >= 50)
            or habitus_volume_today < 0.1 * (habitus_volume_usual_by_now >= 50)
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Events of type {{ $labels.type }} are under a tenth of their usual number."

      # Usual levels advance with the newest event, so the rule above misses a total silence.
      - alert: HabitusNoInput
        expr: >-
          max by (job) (habitus_input_read_total) == max by (job) (habitus_input_read_total offset 8h)
        labels: { severity: warning }
        annotations:
          summary: Nothing has been read for eight hours.

      # The margin of 1% keeps a model that merely ties with its baseline from firing.
      - alert: HabitusAccuracyFalling
        expr: >-
          max by (job, model) (
            habitus_accuracy_advantage + 0.01 * habitus_accuracy_baseline
              < clamp_min(avg_over_time(habitus_accuracy_advantage[7d]) / 2, 0)
            and habitus_accuracy_scored >= 1000
          )
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has lost half its lead over the baseline, or trails it."

      - alert: HabitusWorkerStuck
        expr: habitus_worker_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The worker {{ $labels.instance }} is hung, or cannot reach Kafka or Redis."

      # Without this one, the loss of the figures would silence all the others.
      - alert: HabitusUnobserved
        expr: up{job=~"habitus.*"} == 0 or habitus_status_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or cannot read the status."
