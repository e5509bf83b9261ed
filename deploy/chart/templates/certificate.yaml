{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "svcops.name" . }}
{{- $host := printf "%s.%s" $name .Release.Namespace }}
{{- $names := concat (list $name $host (print $host ".svc") (printf "%s.svc.%s" $host .Values.clusterDomain) "localhost") .Values.tls.extraNames }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (print $name "-tls")).data }}
{{- /* A new certificate would break every client that trusts the old CA, so one is made only for new names. */}}
{{- if not (and $data (eq (get $data "names") (join "," $names | b64enc))) }}
{{- $ca := genCA (print $name "-ca") 3650 }}
{{- $cert := genSignedCert $name (list "127.0.0.1") $names 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) "names" (join "," $names | b64enc) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-tls
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | quote }}
{{- end }}
