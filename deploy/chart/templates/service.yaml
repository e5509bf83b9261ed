apiVersion: v1
kind: Service
metadata:
  name: {{ include "svcops.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "svcops.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      # A mesh would otherwise go by the port's name, and take TLS for plain gRPC.
      appProtocol: {{ ternary "tls" "grpc" .Values.tls.enabled }}
