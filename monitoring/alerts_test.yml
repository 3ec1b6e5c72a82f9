# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: each alert fires for the sick stream alone
    interval: 1m
    input_series:
      - {series: 'runnel_reader_lag_offsets{stream="sick",partition="sick",reader="r"}', values: 200000x90}
      - {series: 'runnel_reader_checkpoint_offset{stream="sick",partition="sick",reader="r"}', values: 7x90}
      - {series: 'runnel_reader_lag_seconds{stream="sick",partition="sick",reader="r"}', values: 0+60x90}
      - {series: 'runnel_reader_overtaken{stream="sick",partition="sick",reader="r"}', values: 0x75 1x14}
      - {series: 'runnel_stream_end_offset{stream="sick",partition="sick"}', values: 5x90}
      - {series: 'runnel_stream_consumers{stream="sick",partition="sick"}', values: 0x84 1 0x4}
      - {series: 'runnel_stream_publish_rate{stream="sick",partition="sick"}', values: 100x75 10x14}
      - {series: 'runnel_stream_estimated_size_bytes{stream="sick",partition="sick"}', values: 90x90}
      - {series: 'runnel_stream_max_bytes{stream="sick",partition="sick"}', values: 100x90}
      - {series: 'runnel_scrape_success{stream="sick",source="offsets"}', values: 0x90}

      - {series: 'runnel_reader_lag_offsets{stream="well",partition="well",reader="r"}', values: 50x90}
      - {series: 'runnel_reader_checkpoint_offset{stream="well",partition="well",reader="r"}', values: 0+6000x90}
      - {series: 'runnel_reader_lag_seconds{stream="well",partition="well",reader="r"}', values: 2x85 900x4}
      - {series: 'runnel_reader_overtaken{stream="well",partition="well",reader="r"}', values: 0x90}
      - {series: 'runnel_stream_end_offset{stream="well",partition="well"}', values: 50+6000x90}
      - {series: 'runnel_stream_consumers{stream="well",partition="well"}', values: 1x90}
      - {series: 'runnel_stream_publish_rate{stream="well",partition="well"}', values: 100x90}
      - {series: 'runnel_stream_estimated_size_bytes{stream="well",partition="well"}', values: 50x90}
      - {series: 'runnel_stream_max_bytes{stream="well",partition="well"}', values: 100x90}
      - {series: 'runnel_scrape_success{stream="well",source="offsets"}', values: 1x90}

      - {series: 'runnel_stream_consumers{stream="archive",partition="archive"}', values: 0x90}
      - {series: 'runnel_stream_publish_rate{stream="archive",partition="archive"}', values: 0.5x75 0x14}

      - {series: runnel_scrape_duration_seconds, values: 1x90}
    promql_expr_test:
      - expr: sum by (alertname, stream) (ALERTS{alertstate="firing"})
        eval_time: 88m
        exp_samples:
          - {labels: '{alertname="RunnelReaderLagHigh",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelReaderLagOld",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelReaderOvertaken",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelReaderStalled",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelReaderPastEnd",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelNoActiveReader",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelPublishRateDropped",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelStreamNearSizeLimit",stream="sick"}', value: 1}
          - {labels: '{alertname="RunnelScrapeFailing",stream="sick"}', value: 1}

  - name: one exporter is down beside a live one, and so is another program
    interval: 1m
    input_series:
      - {series: 'up{job="any",instance="dead"}', values: 1x9 0x50}
      - {series: 'runnel_scrape_duration_seconds{job="any",instance="dead"}', values: 1x9 stale}
      - {series: 'up{job="any",instance="live"}', values: 1x60}
      - {series: 'runnel_scrape_duration_seconds{job="any",instance="live"}', values: 1x60}
      - {series: 'up{job="node",instance="other"}', values: 0x60}
    alert_rule_test:
      - {alertname: RunnelExporterDown, eval_time: 12m}
      - alertname: RunnelExporterDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: any, instance: dead, severity: critical}
            exp_annotations: {summary: The exporter at dead is down}

  - name: the only exporter is down, and is then dropped from the targets
    interval: 1m
    input_series:
      - {series: 'up{job="any",instance="dead"}', values: 1x9 0x20 stale}
      - {series: 'runnel_scrape_duration_seconds{job="any",instance="dead"}', values: 1x9 stale}
    alert_rule_test:
      - alertname: RunnelExporterDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: any, instance: dead, severity: critical}
            exp_annotations: {summary: The exporter at dead is down}
      - alertname: RunnelExporterDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No exporter is being scraped}
