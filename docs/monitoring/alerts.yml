# Prometheus alert rules. List this file under rule_files.
groups:
  - name: millrace
    rules:
      # kafka_exporter exports these two sums. Here Prometheus computes them, because each broker
      # reports only the partitions that it leads.
      - record: kafka_consumergroup_lag_sum
        expr: sum by (job, consumergroup, topic) (kafka_consumergroup_lag and on (job, instance) millrace_info)
      - record: kafka_consumergroup_current_offset_sum
        expr: sum by (job, consumergroup, topic) (kafka_consumergroup_current_offset and on (job, instance) millrace_info)
      - alert: MillraceBrokerDown
        expr: up == 0 and on (job, instance) last_over_time(millrace_info[1d])
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: MillracePartitionOffline
        expr: kafka_topic_partition_leader == -1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.topic }}{{ with $labels.partition }}-{{ . }}{{ else }} has a partition that{{ end }} has no leader."
      - alert: MillraceReplicaOffline
        expr: millrace_offline_replicas > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot use the files of {{ $value }} partitions. Its log says why."
      - alert: MillraceWritesRefused
        expr: sum by (job, topic) (millrace_partition_under_min_isr) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.topic }} has too few replicas in sync to take writes."
      - alert: MillraceUnderReplicated
        expr: sum by (job) (kafka_topic_partition_under_replicated_partition) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} partitions lack a replica. See `millrace cluster`."
      - alert: MillraceEtcdUnreachable
        expr: millrace_store_reachable == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot use etcd. Its /healthz says why."
      - alert: MillraceDiskFailed
        expr: millrace_log_dir_offline == 1
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is offline."
      - alert: MillraceDiskHung
        expr: max_over_time(millrace_disk_hung[1m]) == 1
        labels: { severity: page }
        annotations:
          summary: "A disk of {{ $labels.instance }} does not answer. Its /healthz names the folder."
      - alert: MillraceBrokerSick
        expr: millrace_broker_sick == 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} is giving up leadership, because a disk is full or keeps hanging."
      - alert: MillraceDiskFull
        expr: millrace_log_dir_free_bytes <= millrace_log_dir_floor_bytes
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is full, and refuses writes."
      - alert: MillraceDiskFilling
        expr: predict_linear(millrace_log_dir_free_bytes[1h], 6 * 3600) < millrace_log_dir_floor_bytes
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "At this rate {{ $labels.dir }} on {{ $labels.instance }} is full within six hours."
      - alert: MillraceBudgetExhausted
        expr: millrace_disk_budget_exhausted == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} is at its disk budget, and refuses writes."
      - alert: MillraceRecordsExpiredUnread
        expr: increase(millrace_expired_unread_records_total[15m]) > 0
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} deleted records that a group had not read. Its log names them."
      - alert: MillraceConsumerBehind
        expr: max by (job, consumergroup, topic) (millrace_consumergroup_lag_seconds) > 900
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}."
      - alert: MillraceCertificateExpiring
        expr: millrace_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: ticket }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 14 days."
      - alert: MillraceCertificateReloadFailed
        expr: millrace_certificate_reload_failed == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} refused its new certificate. Its log says why."
      - alert: MillraceLoginsFailing
        expr: rate(millrace_login_failures_total[5m]) + rate(millrace_tls_failures_total[5m]) > 0.1
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Clients cannot log in to {{ $labels.instance }}. Its log names them."
