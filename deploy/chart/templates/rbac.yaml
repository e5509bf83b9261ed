{{- $name := include "svcops.name" . }}
{{- $account := include "svcops.serviceAccount" . }}
{{- /* Releases of one name in two namespaces must not share their roles. */}}
{{- $role := printf "%s:%s" $name .Release.Namespace }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
{{- end }}
{{- if .Values.rbac.create }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "svcops.labels" $ | nindent 4 }}
rules:
  {{- include "svcops.rules" $ | nindent 2 }}
  {{- if and (not $namespace) (or (not $.Values.nodeAddress) (eq $.Values.auth "gateway")) }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  {{- end }}
  {{- if and (not $namespace) (eq $.Values.auth "gateway") }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  {{- end }}
  {{- with $.Values.rbac.extraRules }}{{ toYaml . | nindent 2 }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "svcops.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
