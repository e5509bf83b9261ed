replicaCount: 2

image:
  # Push the image of a release, or one built from deploy/Dockerfile, and name it here.
  repository: svcops
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:0123… It is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# caller: each call's bearer token goes to the API server, and svcops' own account only reads.
# gateway: svcops' account writes for whoever can connect. It needs tls.clientCASecret, or insecure.
auth: caller

tls:
  enabled: true
  # A Secret with tls.crt and tls.key, such as cert-manager's. If empty, the chart makes a certificate that lasts ten
  # years, keeps it over upgrades, and puts its CA in the ConfigMap <name>-ca.
  existingSecret: ""
  # More DNS names for the certificate that the chart makes.
  extraNames: []
  # Raise this to replace that certificate and its CA. docs/deployment.md says what clients need for that.
  rotation: 0
  # A Secret whose ca.crt must have signed each client's certificate (mutual TLS).
  clientCASecret: ""

# Serve without the TLS that the auth mode needs. For a service mesh that provides it instead.
insecure: false

# Serve only these namespaces, with a Role in each and nothing cluster-wide. Nodes cannot be read then, so set
# nodeAddress if you use node ports.
namespaces: []

# Let callers have svcops connect to their Services' cluster IPs, DNS names and node ports.
reach:
  enabled: false
  # And to load balancers in these ranges.
  cidrs: []

# The flags of the same names. The first two may be empty.
nodeAddress: ""
dnsServer: ""
clusterDomain: cluster.local
clustersetDomain: clusterset.local
logFormat: json
# RUST_LOG.
logLevel: info
# "[::]" for a cluster whose Pods have IPv6 addresses.
listenAddress: 0.0.0.0

serviceAccount:
  create: true
  # The release's name if empty.
  name: ""
rbac:
  create: true
  # In gateway mode, let svcops read containers' logs, so that anyone who can call it can see the end of a crash's log.
  podLogs: false
  # In gateway mode, let svcops ask Pods whether they listen, through the API server's Pod proxy. Without that, a wrong
  # target port passes as READY, with the warning NOT_PROBED. svcops sends only GET / and passes on no body, but whoever
  # steals its token can send any GET to any Pod in the namespaces that it serves. In caller mode this grants nothing, as
  # Pods are probed with each caller's own rights.
  podProxy: true
  # In gateway mode, let svcops write EndpointSlices, which a definition's `endpoints` needs. Anyone who can call it can then
  # point a Service, and so an Ingress, at any IP, including another namespace's Pods.
  writeEndpointSlices: false
  # Who may read the ConfigMap <name>-ca, which holds nothing secret.
  caReaders:
    - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
  # More rules for svcops' account, in its ClusterRole or in each namespace's Role.
  extraRules: []

# These are laid over settings that meet the restricted Pod security level, with a read-only root. Those name no user or
# group, as OpenShift assigns its own; elsewhere the image's apply, which are 65532.
podSecurityContext: {}
securityContext: {}

service:
  type: ClusterIP
  port: 50051
  annotations: {}

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 512Mi

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Who may call svcops, and who may reach the admin port, as NetworkPolicy peers.
  grpcFrom:
    - podSelector: {}
  adminFrom:
    - podSelector: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Alert rules for the Prometheus Operator. They select the series of the ServiceMonitor above.
prometheusRule:
  enabled: false
  # For the PrometheusRule, so that your Prometheus picks it up.
  labels: {}

# More variables for the container: SVCOPS_* for other flags, OTEL_* to export spans.
extraEnv: []

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
