{{- /*
The generated certificate. There are up to three CAs, and clients are given them all: the one that has signed the
certificate, the one that will sign it after the next rotation, and the one before, as a Pod takes up to a minute to see a
new certificate. So neither a rotation nor a new name locks out a client.
*/}}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "svcops.name" . }}
{{- $host := printf "%s.%s" $name .Release.Namespace }}
{{- $names := concat (list $name $host (print $host ".svc") (printf "%s.svc.%s" $host .Values.clusterDomain) "localhost") .Values.tls.extraNames }}
{{- $served := (lookup "v1" "Secret" .Release.Namespace (print $name "-tls")).data | default dict }}
{{- $cas := (lookup "v1" "Secret" .Release.Namespace (print $name "-ca")).data | default dict }}

{{- if not $cas }}
{{- $served = dict }}
{{- include "svcops.addNextCA" (list $name $cas) }}
{{- end }}

{{- $rotation := get $cas "rotation" | b64dec | atoi }}
{{- $wanted := .Values.tls.rotation | default 0 | int }}
{{- $rotates := gt $wanted $rotation }}
{{- if or $rotates (ne (get $served "names") (join "," $names | b64enc)) }}
{{- if or $rotates (not (get $cas "current.key")) }}
{{- $cas = dict "previous.crt" (get $cas "current.crt") "current.crt" (get $cas "next.crt") "current.key" (get $cas "next.key") }}
{{- include "svcops.addNextCA" (list $name $cas) }}
{{- end }}
{{- $cert := genSignedCert $name (list "127.0.0.1") $names 3650 (buildCustomCert (get $cas "current.crt") (get $cas "current.key")) }}
{{- $served = dict "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) "names" (join "," $names | b64enc) }}
{{- end }}
{{- $_ := set $cas "rotation" (max $wanted $rotation | toString | b64enc) }}
{{- $bundle := print (get $cas "current.crt" | b64dec) (get $cas "next.crt" | b64dec) (get $cas "previous.crt" | b64dec) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-tls
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{- set $served "ca.crt" (b64enc $bundle) | toYaml | nindent 2 }}
---
# No Pod mounts this.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
data: {{- toYaml $cas | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
data:
  ca.crt: {{ $bundle | quote }}
{{- if and .Values.rbac.create .Values.rbac.caReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-ca]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-ca
subjects: {{- toYaml .Values.rbac.caReaders | nindent 2 }}
{{- end }}
{{- end }}
