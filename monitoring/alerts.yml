# Prometheus alert rules for the metrics of `runnel exporter`.
# The thresholds are starting points; see docs/monitoring.md.
groups:
  - name: runnel
    rules:
      - alert: RunnelReaderLagHigh
        expr: runnel_reader_lag_offsets > 100000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.reader }} is {{ $value | humanize }} offsets behind in {{ $labels.partition }}"

      - alert: RunnelReaderLagOld
        expr: runnel_reader_lag_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.reader }} is {{ $value | humanizeDuration }} behind in {{ $labels.partition }}"

      # Its lag counts only what is left, and so may look small.
      - alert: RunnelReaderOvertaken
        expr: runnel_reader_overtaken == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Retention has removed messages from {{ $labels.partition }} that {{ $labels.reader }} had not handled"

      # Needs no management API, and notices one dead reader among live ones.
      - alert: RunnelReaderStalled
        expr: |
          min_over_time(runnel_reader_lag_offsets[5m]) > 0
          unless changes(runnel_reader_checkpoint_offset[5m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.reader }} has messages waiting in {{ $labels.partition }}, and its checkpoint stands still"

      # Such a reader shows no lag: its stream was created again, or it was set too far.
      - alert: RunnelReaderPastEnd
        expr: |
          runnel_reader_checkpoint_offset > ignoring (reader) group_left () (runnel_stream_end_offset > 0)
          unless changes(runnel_reader_checkpoint_offset[5m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The checkpoint of {{ $labels.reader }} lies past the end of {{ $labels.partition }}"

      # An average, because the broker may count a scrape's own brief subscription.
      - alert: RunnelNoActiveReader
        expr: |
          avg_over_time(runnel_stream_consumers[5m]) < 0.5
          and on (job, instance, stream, partition) runnel_reader_lag_offsets
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Nothing is reading {{ $labels.partition }}"

      # Streams that averaged under one message a second are too quiet to judge.
      - alert: RunnelPublishRateDropped
        expr: |
          sum without (partition) (avg_over_time(runnel_stream_publish_rate[5m]))
          < 0.5 * (sum without (partition) (avg_over_time(runnel_stream_publish_rate[1h] offset 10m)) > 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }} gets less than half the messages that it did in the past hour"

      - alert: RunnelStreamNearSizeLimit
        expr: runnel_stream_estimated_size_bytes / runnel_stream_max_bytes >= 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.partition }} is at about {{ $value | humanizePercentage }} of the size where old messages are removed"

      # The other rules are blind while this one fires.
      - alert: RunnelScrapeFailing
        expr: runnel_scrape_success == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The exporter cannot get {{ $labels.source }} data for {{ $labels.stream }}"

      # An exporter is known by what it served, so its job may have any name. The second
      # part fires if no exporter is left, as when service discovery has dropped the last.
      - alert: RunnelExporterDown
        expr: |
          (up == 0 and on (job, instance) last_over_time(runnel_scrape_duration_seconds[7d]))
          or on () absent(runnel_scrape_duration_seconds)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.instance }}The exporter at {{ . }} is down{{ else }}No exporter is being scraped{{ end }}"
