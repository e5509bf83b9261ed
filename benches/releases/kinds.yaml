# What an object of each kind is, unless a release in broken.yaml or healthy.yaml says otherwise. NAME stands for its name.
#
# A release has:
#   name       what the tables and `--only` call it
#   ships      its objects
#   before     an earlier version: what it `ships`, and a shell command that succeeds `once` that is as it should be
#   meanwhile  a shell command that starts with the judges
#   words      what its container prints before it crashes, which svcops must show
#   unused     ports that are meant not to answer, as SERVICE:PORT
#   page       the path at which its HTTP ports answer "ok"; "/" unless it is given
#   no_sign    why no wait can see its fault; such a release is counted apart
# In those commands kubectl works in the release's namespace.
#
# An object has a `kind`, and may have:
#   name       "web" unless it is given
#   program    nginx, gunicorn, redis or postgres: see the end of this file, and scripts/programs
#   config     a folder of its Pods' container, at which the ConfigMap of the object's name is mounted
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

ConfigMap:
  apiVersion: v1

# What `program` makes of a Service's ports, and of a workload's container.
programs:
  nginx:
    ports: [{name: http, port: 80}]
    container:
      image: nginx:1
      ports: [{name: http, containerPort: 80}]
      readinessProbe: {httpGet: {port: 80}}
  gunicorn:
    ports: [{name: http, port: 80, targetPort: 8080}]
    container: {image: "gunicorn:1"}
  redis:
    ports: [{name: redis, port: 6379}]
    container:
      image: redis:1
      ports: [{name: redis, containerPort: 6379}]
      readinessProbe: {httpGet: null, exec: {command: [redis-cli, ping]}, periodSeconds: 3}
  postgres:
    ports: [{name: postgres, port: 5432}]
    container:
      image: postgres:1
      ports: [{name: postgres, containerPort: 5432}]
      readinessProbe: {httpGet: null, exec: {command: [pg_isready, -h, 127.0.0.1, -U, postgres]}, periodSeconds: 3}
