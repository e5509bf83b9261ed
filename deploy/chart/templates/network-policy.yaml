{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "svcops.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "svcops.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      from: {{- toYaml .Values.networkPolicy.grpcFrom | nindent 8 }}
    - ports: [{port: admin}]
      from: {{- toYaml .Values.networkPolicy.adminFrom | nindent 8 }}
{{- end }}
