# For scripts/test-alerts. Each check lists every alert that fires at that time.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy release is quiet, whatever its callers get wrong and whatever another release does
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'up{namespace="ops",job="svcops-metrics",pod="starting"}'
        values: 0x40
      - series: 'svcops_calls_total{namespace="ops",job="svcops-metrics",code="OK"}'
        values: 0+100x40
      - series: 'svcops_watch_healthy{namespace="ops",job="svcops-metrics"}'
        values: 1x10 0 0 1x28
      - series: 'svcops_watch_healthy{namespace="other",job="svcops-metrics"}'
        values: 0x40
      - series: 'svcops_errors_total{namespace="ops",job="svcops-metrics",reason="NOT_READY"}'
        values: 0+50x40
      - series: 'svcops_errors_total{namespace="ops",job="svcops-metrics",reason="CLUSTER_SLOW"}'
        values: 0+2x40
      - series: 'svcops_shed_calls_total{namespace="ops",job="svcops-metrics"}'
        values: 0+0.5x40
      - series: 'svcops_queue_seconds_bucket{namespace="ops",job="svcops-metrics",le="1.0"}'
        values: 0+95x40
      - series: 'svcops_queue_seconds_bucket{namespace="ops",job="svcops-metrics",le="2.5"}'
        values: 0+100x40
      - series: 'svcops_queue_seconds_bucket{namespace="ops",job="svcops-metrics",le="+Inf"}'
        values: 0+100x40
      - series: 'svcops_api_requests_total{namespace="ops",job="svcops-metrics",status="2xx"}'
        values: 0+100x40
      - series: 'svcops_api_requests_total{namespace="ops",job="svcops-metrics",status="429"}'
        values: 0+2x40
      - series: 'svcops_certificate_expiry_timestamp_seconds{namespace="ops",job="svcops-metrics"}'
        values: 2592000x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: every replica is down
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x5 0x35
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="SvcopsDown"}', value: 1}

  - name: a watch stays down
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'svcops_watch_healthy{namespace="ops",job="svcops-metrics"}'
        values: 0x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="SvcopsWatchDown"}', value: 1}

  - name: the first internal error and a later one each fire for a while
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'svcops_calls_total{namespace="ops",job="svcops-metrics",code="INTERNAL"}'
        values: _ _ 1x20 2x18
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="SvcopsInternalErrors"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SvcopsInternalErrors"}', value: 1}

  - name: the API server fails calls
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'svcops_calls_total{namespace="ops",job="svcops-metrics",code="OK"}'
        values: 0+100x40
      - series: 'svcops_errors_total{namespace="ops",job="svcops-metrics",reason="CLUSTER_UNREACHABLE"}'
        values: 0+10x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SvcopsClusterFailing"}', value: 1}

  - name: calls are shed
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'svcops_calls_total{namespace="ops",job="svcops-metrics",code="OK"}'
        values: 0+100x40
      - series: 'svcops_shed_calls_total{namespace="ops",job="svcops-metrics"}'
        values: 0+5x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SvcopsShedding"}', value: 1}

  - name: requests queue
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'svcops_queue_seconds_bucket{namespace="ops",job="svcops-metrics",le="1.0"}'
        values: 0+50x40
      - series: 'svcops_queue_seconds_bucket{namespace="ops",job="svcops-metrics",le="2.5"}'
        values: 0+100x40
      - series: 'svcops_queue_seconds_bucket{namespace="ops",job="svcops-metrics",le="+Inf"}'
        values: 0+100x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SvcopsQueueing"}', value: 1}

  - name: requests are throttled
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'svcops_api_requests_total{namespace="ops",job="svcops-metrics",status="2xx"}'
        values: 0+100x40
      - series: 'svcops_api_requests_total{namespace="ops",job="svcops-metrics",status="429"}'
        values: 0+20x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SvcopsThrottled"}', value: 1}

  - name: the certificate is about to expire, and is then renewed
    interval: 1m
    input_series:
      - series: 'up{namespace="ops",job="svcops-metrics"}'
        values: 1x40
      - series: 'svcops_certificate_expiry_timestamp_seconds{namespace="ops",job="svcops-metrics"}'
        values: 86400x20 2592000x19
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SvcopsCertificateExpiring"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
