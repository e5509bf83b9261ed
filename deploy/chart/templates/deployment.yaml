{{- $name := include "svcops.name" . }}
{{- $tls := .Values.tls }}
{{- if and $tls.clientCASecret (not $tls.enabled) }}
{{- fail "tls.clientCASecret needs tls.enabled" }}
{{- end }}
{{- if and (not .Values.insecure) (not $tls.enabled) }}
{{- fail "with tls.enabled=false, svcops serves in clear; set insecure=true if something else protects it" }}
{{- end }}
{{- if and (not .Values.insecure) (eq .Values.auth "gateway") (not $tls.clientCASecret) }}
{{- fail "with auth=gateway, anyone who can connect may write Services; set tls.clientCASecret, or insecure=true" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "svcops.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "svcops.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "svcops.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "svcops.serviceAccount" . }}
      # A Service named svcops would otherwise set SVCOPS_* variables, which are flags.
      enableServiceLinks: false
      # A Pod is gone in 15 s: 5 for the endpoint to be withdrawn, and 10 to drain. The rest is for a Service that it has
      # deleted to re-create it, each step of which may take a minute behind slow admission webhooks.
      terminationGracePeriodSeconds: 300
      {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      containers:
        - name: svcops
          {{- with .Values.image.digest }}
          image: {{ printf "%s@%s" $.Values.image.repository . | quote }}
          {{- else }}
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - "--listen={{ .Values.listenAddress }}:50051"
            - "--admin-listen={{ .Values.listenAddress }}:8080"
            - --auth={{ .Values.auth }}
            - --log-format={{ .Values.logFormat }}
            - {{ print "--cluster-domain=" .Values.clusterDomain | quote }}
            - {{ print "--clusterset-domain=" .Values.clustersetDomain | quote }}
            {{- if $tls.enabled }}
            - --tls-cert=/etc/svcops/tls/tls.crt
            - --tls-key=/etc/svcops/tls/tls.key
            {{- end }}
            {{- if $tls.clientCASecret }}
            - --tls-client-ca=/etc/svcops/client-ca/ca.crt
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- end }}
            {{- with .Values.reach }}
            {{- if .enabled }}
            - --allow-reach
            {{- range .cidrs }}
            - {{ print "--reach-cidr=" . | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.nodeAddress }}
            - {{ print "--node-address=" . | quote }}
            {{- end }}
            {{- with .Values.dnsServer }}
            - {{ print "--dns-server=" . | quote }}
            {{- end }}
          env:
            - {name: RUST_LOG, value: {{ .Values.logLevel | quote }}}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: admin, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
            # Rides out a relist or a restart of the API server, which every replica sees at once.
            failureThreshold: 15
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- $locked := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
          securityContext: {{- mergeOverwrite $locked (.Values.securityContext | default dict) | toYaml | nindent 12 }}
          {{- if $tls.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /etc/svcops/tls, readOnly: true}
            {{- if $tls.clientCASecret }}
            - {name: client-ca, mountPath: /etc/svcops/client-ca, readOnly: true}
            {{- end }}
          {{- end }}
      {{- if $tls.enabled }}
      volumes:
        - name: tls
          secret:
            secretName: {{ $tls.existingSecret | default (print $name "-tls") | quote }}
        {{- with $tls.clientCASecret }}
        - name: client-ca
          secret:
            secretName: {{ . | quote }}
            # The Secret may hold the CA's key too, which svcops has no business reading.
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "svcops.selector" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
