{{- if (.Values.prometheusRule).enabled }}
{{- $name := include "svcops.name" . }}
{{- /* The labels that the ServiceMonitor's series get, so that each release alerts for itself. */}}
{{- $own := printf "namespace=%q,job=\"%s-metrics\"" .Release.Namespace $name }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "svcops.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: svcops
      rules:
        - alert: SvcopsDown
          expr: |
            absent(up{ {{- $own -}} } == 1)
          for: 5m
          labels: {severity: critical, namespace: {{ .Release.Namespace | quote }}, job: {{ $name }}-metrics}
          annotations:
            summary: No replica of svcops can be scraped.
        - alert: SvcopsWatchDown
          expr: |
            svcops_watch_healthy{ {{- $own -}} } == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A replica cannot watch the cluster, so its waits get no verdict.
        - alert: SvcopsInternalErrors
          # A series begins at its first failure, and increase() does not see that one.
          expr: |
            sum by (namespace, job) (
              increase(svcops_calls_total{ {{- $own }},code="INTERNAL"}[10m]) > 0
              or (
                svcops_calls_total{ {{- $own }},code="INTERNAL"}
                unless svcops_calls_total{ {{- $own }},code="INTERNAL"} offset 10m
              )
            )
          labels: {severity: warning}
          annotations:
            summary: Calls have failed with INTERNAL. The log has each as an error.
        - alert: SvcopsClusterFailing
          expr: |
            sum by (namespace, job) (rate(svcops_errors_total{ {{- $own }},reason=~"CLUSTER_UNREACHABLE|CLUSTER_SLOW"}[5m]))
              / sum by (namespace, job) (rate(svcops_calls_total{ {{- $own -}} }[5m])) > 0.05
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Over 5% of calls fail because the API server is unreachable or slow.
        - alert: SvcopsShedding
          expr: |
            sum by (namespace, job) (rate(svcops_shed_calls_total{ {{- $own -}} }[5m]))
              / sum by (namespace, job) (rate(svcops_calls_total{ {{- $own -}} }[5m])) > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over 1% of calls are refused as OVERLOADED. The log names their callers.
        - alert: SvcopsQueueing
          expr: |
            histogram_quantile(0.9, sum by (namespace, job, le) (rate(svcops_queue_seconds_bucket{ {{- $own -}} }[5m]))) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A tenth of requests to the API server queue for over a second.
        - alert: SvcopsThrottled
          expr: |
            sum by (namespace, job) (rate(svcops_api_requests_total{ {{- $own }},status="429"}[5m]))
              / sum by (namespace, job) (rate(svcops_api_requests_total{ {{- $own -}} }[5m])) > 0.05
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The API server throttles over 5% of requests.
        - alert: SvcopsCertificateExpiring
          expr: |
            min by (namespace, job) (svcops_certificate_expiry_timestamp_seconds{ {{- $own -}} }) - time() < 7 * 86400
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The serving certificate expires within 7 days.
{{- end }}
