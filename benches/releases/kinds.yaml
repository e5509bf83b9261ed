# What an object of each kind is, unless a release in broken.yaml or healthy.yaml says otherwise. NAME stands for its name.
#
# A release has:
#   name       what the tables and `--only` call it
#   ships      its objects
#   before     an earlier version: what it `ships`, and a shell command that succeeds `once` that is as it should be
#   meanwhile  a shell command that starts with the judges
#   words      what its container prints before it crashes, which svcops must show
#   unused     ports that are meant not to answer, as SERVICE:PORT
# In those commands kubectl works in the release's namespace.
#
# An object has a `kind`, and may have:
#   name       "web" unless it is given
#   pod        a JSON merge patch of its Pods' spec
#   container  one of their container, which serves HTTP on port 8080 and is ready when it does
# The rest is a merge patch of the object. A kind that is not listed here is written in full.
#
# Every container has the image busybox:1 unless it names one, and may `run` a shell script, in which `serve` becomes the
# server. /dev/shm outlasts a container's restart.

Service:
  apiVersion: v1
  spec:
    selector: {app: NAME}
    ports: [{name: http, port: 80, targetPort: 8080}]

Deployment:
  apiVersion: apps/v1
  spec:
    replicas: 1
    selector: &selector {matchLabels: {app: NAME}}
    template: &template
      metadata: {labels: {app: NAME}}
      spec:
        terminationGracePeriodSeconds: 1
        containers:
          - name: app
            ports: [{name: http, containerPort: 8080}]
            readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 5}

StatefulSet:
  apiVersion: apps/v1
  spec: {replicas: 1, serviceName: NAME, selector: *selector, template: *template}

DaemonSet:
  apiVersion: apps/v1
  spec: {selector: *selector, template: *template}

# Its host must be that of no other release.
Ingress:
  apiVersion: networking.k8s.io/v1
  spec:
    rules:
      - host: NAME.example
        http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}]}

Job:
  apiVersion: batch/v1
  spec:
    backoffLimit: 1
    template:
      spec: {restartPolicy: Never, terminationGracePeriodSeconds: 1, containers: [{name: app}]}
