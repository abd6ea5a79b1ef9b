# For `promtool test rules`. Each case has a time at which its alert must be quiet, and one at which it must fire.
rule_files: [../../config/examples/prometheus-alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="a", job="ringlogd"}', values: 1x4 0x10}
      - {series: 'up{instance="a", job="other"}', values: 0x15}
      - {series: 'ringlogd_up{instance="b"}', values: 1x4 0x10}
    alert_rule_test:
      - {alertname: RinglogdDown, eval_time: 6m}
      - alertname: RinglogdDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, job: ringlogd, severity: critical}
            exp_annotations: {summary: "ringlogd on a is down, or does not answer."}
          - exp_labels: {instance: b, severity: critical}
            exp_annotations: {summary: "ringlogd on b is down, or does not answer."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_held_back{instance="a"}', values: 0 1 0 0 0 1x10}
    alert_rule_test:
      - {alertname: RinglogdHeldBack, eval_time: 2m}
      - alertname: RinglogdHeldBack
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "A full spool on a is holding back the inputs."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_output_dropped_total{instance="a", output="store"}', values: 7x4 9x10}
      - {series: 'ringlogd_output_throttled_total{instance="a", output="store"}', values: 0x15}
      - {series: 'ringlogd_output_dropped_total{instance="a", output="mail"}', values: 0+3x15}
      - {series: 'ringlogd_output_throttled_total{instance="a", output="mail"}', values: 0+3x15}
    alert_rule_test:
      - {alertname: RinglogdOutputDropping, eval_time: 4m}
      - alertname: RinglogdOutputDropping
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, output: store, severity: critical}
            exp_annotations: {summary: "Output store on a is dropping records."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_output_up{instance="a", output="store"}', values: 1 0x10}
      - {series: 'ringlogd_output_up{instance="a", output="files"}', values: 1x11}
    alert_rule_test:
      - {alertname: RinglogdOutputDown, eval_time: 5m}
      - alertname: RinglogdOutputDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, output: store, severity: warning}
            exp_annotations: {summary: "Output store on a is not delivering."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_queue_oldest_age_seconds{instance="a", queue="q"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: RinglogdQueueOld, eval_time: 15m}
      - alertname: RinglogdQueueOld
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: a, queue: q, severity: warning}
            exp_annotations: {summary: "A record has waited for over 15 minutes in queue q on a."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_output_dead_letters_total{instance="a", output="store"}', values: 4x4 5x10}
    alert_rule_test:
      - {alertname: RinglogdDeadLetters, eval_time: 4m}
      - alertname: RinglogdDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, output: store, severity: warning}
            exp_annotations: {summary: "Output store on a has new dead letters."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_input_dropped_total{instance="a", input="udp"}', values: 0x20}
      - {series: 'ringlogd_input_kernel_dropped_total{instance="a", input="udp"}', values: 0+5x20}
      - {series: 'ringlogd_input_dropped_total{instance="a", input="tcp"}', values: 0 50x19}
      - {series: 'ringlogd_input_kernel_dropped_total{instance="a", input="tcp"}', values: 0x20}
    alert_rule_test:
      - {alertname: RinglogdInputDropping, eval_time: 5m}
      - alertname: RinglogdInputDropping
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, input: udp, severity: warning}
            exp_annotations: {summary: "Input udp on a keeps dropping messages."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_process_restarts_total{instance="a", role="worker", pool="network"}', values: 0+1x10}
      - {series: 'ringlogd_process_restarts_total{instance="a", role="worker", pool="local"}', values: 0 1x9}
    alert_rule_test:
      - {alertname: RinglogdProcessRestarting, eval_time: 2m}
      - alertname: RinglogdProcessRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, role: worker, pool: network, severity: warning}
            exp_annotations: {summary: "A process of worker.network on a keeps being restarted."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_config_refused{instance="a"}', values: 0 1x10}
    alert_rule_test:
      - {alertname: RinglogdConfigRefused, eval_time: 5m}
      - alertname: RinglogdConfigRefused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "ringlogd on a refused its config, and runs an earlier one."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_damaged_files_total{instance="a"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: RinglogdDamagedFiles, eval_time: 1m}
      - alertname: RinglogdDamagedFiles
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "ringlogd on a has found damaged files of its own."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_sender_silent{instance="a", address="192.0.2.7"}', values: _ _ 1 1 stale}
    alert_rule_test:
      - {alertname: RinglogdSenderSilent, eval_time: 4m}
      - alertname: RinglogdSenderSilent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, address: 192.0.2.7, severity: warning}
            exp_annotations: {summary: "a no longer hears from 192.0.2.7."}

  - interval: 1m
    input_series:
      - {series: 'ringlogd_senders_untracked_total{instance="a"}', values: 0+9x20}
    alert_rule_test:
      - {alertname: RinglogdSendersUntracked, eval_time: 10m}
      - alertname: RinglogdSendersUntracked
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "The table of senders on a has no room for new hosts."}
