# Alert rules for Prometheus. List this file under `rule_files`, and name the scrape job `ringlogd`.
groups:
  - name: ringlogd
    rules:
      - alert: RinglogdDown
        expr: up{job="ringlogd"} == 0 or ringlogd_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "ringlogd on {{ $labels.instance }} is down, or does not answer."

      - alert: RinglogdHeldBack
        expr: ringlogd_held_back == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A full spool on {{ $labels.instance }} is holding back the inputs."

      - alert: RinglogdOutputDropping
        expr: increase(ringlogd_output_dropped_total[10m]) > increase(ringlogd_output_throttled_total[10m])
        labels: {severity: critical}
        annotations:
          summary: "Output {{ $labels.output }} on {{ $labels.instance }} is dropping records."

      - alert: RinglogdOutputDown
        expr: ringlogd_output_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Output {{ $labels.output }} on {{ $labels.instance }} is not delivering."

      - alert: RinglogdQueueOld
        expr: ringlogd_queue_oldest_age_seconds > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A record has waited for over 15 minutes in queue {{ $labels.queue }} on {{ $labels.instance }}."

      - alert: RinglogdDeadLetters
        expr: increase(ringlogd_output_dead_letters_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Output {{ $labels.output }} on {{ $labels.instance }} has new dead letters."

      - alert: RinglogdInputDropping
        expr: increase(ringlogd_input_dropped_total[5m]) + increase(ringlogd_input_kernel_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Input {{ $labels.input }} on {{ $labels.instance }} keeps dropping messages."

      - alert: RinglogdProcessRestarting
        expr: increase(ringlogd_process_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "A process of {{ $labels.role }}.{{ $labels.pool }} on {{ $labels.instance }} keeps being restarted."

      - alert: RinglogdConfigRefused
        expr: ringlogd_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ringlogd on {{ $labels.instance }} refused its config, and runs an earlier one."

      - alert: RinglogdDamagedFiles
        expr: ringlogd_damaged_files_total > 0
        labels: {severity: warning}
        annotations:
          summary: "ringlogd on {{ $labels.instance }} has found damaged files of its own."

      - alert: RinglogdSenderSilent
        expr: ringlogd_sender_silent == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} no longer hears from {{ $labels.address }}."

      - alert: RinglogdSendersUntracked
        expr: increase(ringlogd_senders_untracked_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The table of senders on {{ $labels.instance }} has no room for new hosts."
