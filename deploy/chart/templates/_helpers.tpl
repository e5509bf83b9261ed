{{/* Short enough for the suffixes that other names add. */}}
{{- define "svcops.name" -}}
{{- $name := ternary .Release.Name (printf "%s-svcops" .Release.Name) (contains "svcops" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "svcops.selector" -}}
app.kubernetes.io/name: svcops
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "svcops.labels" -}}
{{ include "svcops.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "svcops.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "svcops.name" .) }}
{{- end }}

{{/* What svcops' account may do in a namespace that it serves. */}}
{{- define "svcops.rules" -}}
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- if eq .Values.auth "gateway" }}
{{ include "svcops.callerRules" . }}
{{- if .Values.rbac.writeEndpointSlices }}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [create, patch, delete]
{{- end }}
{{- if .Values.rbac.podLogs }}
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
{{- end }}
{{- if .Values.rbac.podProxy }}
- apiGroups: [""]
  resources: [pods/proxy]
  verbs: [get]
{{- end }}
{{- end }}
{{- end }}

{{/* What it takes to use every RPC. */}}
{{- define "svcops.callerRules" -}}
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [multicluster.x-k8s.io, net.gke.io]
  resources: [serviceexports]
  verbs: [get, create, delete]
- apiGroups: [multicluster.x-k8s.io, net.gke.io]
  resources: [serviceimports]
  verbs: [get]
{{- /* The rest is for verdicts. */}}
- apiGroups: [""]
  resources: [pods, events]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [argoproj.io]
  resources: [rollouts]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes, grpcroutes, gateways]
  verbs: [list, watch]
{{- end }}

{{/* Takes a name and a dict, and adds a new CA to the dict. Some clients tell CAs apart by their names alone. */}}
{{- define "svcops.addNextCA" -}}
{{- $ca := genCA (printf "%s-ca-%s" (first . | trunc 50) (randAlphaNum 8 | lower)) 7300 -}}
{{- $_ := set (last .) "next.crt" (b64enc $ca.Cert) -}}
{{- $_ := set (last .) "next.key" (b64enc $ca.Key) -}}
{{- end }}
