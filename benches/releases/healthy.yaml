# Releases that come to work with nobody's help. kinds.yaml explains the form. What takes 25 s outlasts `--fail-fast`.

- name: plain
  ships: [{kind: Service}, {kind: Deployment, spec: {replicas: 2}}]

- name: slow-start
  ships:
    - kind: Service
    - kind: Deployment
      container: &slow {run: "sleep 25; serve"}

- name: slow-init-container
  ships:
    - kind: Service
    - kind: Deployment
      pod: {initContainers: [{name: migrate, run: sleep 25}]}

- name: slow-hook
  ships:
    - kind: Service
    - kind: Deployment
      container: {lifecycle: {postStart: {exec: {command: [sleep, "25"]}}}}

- name: one-crash
  ships:
    - kind: Service
    - kind: Deployment
      container: {run: "mkdir /dev/shm/crashed && exit 1; serve"}

- name: one-crash-and-slow-start
  ships:
    - kind: Service
    - kind: Deployment
      container: {run: "mkdir /dev/shm/crashed && exit 1; sleep 25; serve"}

- name: init-container-fails-once
  ships:
    - kind: Service
    - kind: Deployment
      pod: {initContainers: [{name: migrate, run: "mkdir /dev/shm/failed && exit 1; sleep 25"}]}

- name: crashes-until-database-is-up
  ships:
    - {kind: Service, name: database}
    - {kind: StatefulSet, name: database, container: *slow}
    - kind: Service
    - kind: Deployment
      container: {run: "timeout 2 wget -q -O /dev/null http://database || exit 1; serve"}

- name: startup-probe-fails-at-first
  ships:
    - kind: Service
    - kind: Deployment
      container:
        startupProbe: {httpGet: {port: 8080}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 30}
        run: sleep 10; serve

- name: sidecar
  ships:
    - kind: Service
    - kind: Deployment
      pod: {initContainers: [{name: proxy, restartPolicy: Always, run: sleep 3600}]}

- name: daemon-set
  ships: [{kind: Service}, {kind: DaemonSet}]

- name: on-delete
  ships:
    - kind: Service
    - {kind: StatefulSet, spec: {replicas: 2, updateStrategy: {type: OnDelete}}}

- name: secret-comes-later
  meanwhile: sleep 4; kubectl create secret generic database --from-literal password=open
  ships:
    - kind: Service
    - kind: Deployment
      container: {env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}]}

- name: primary-is-labelled-later
  meanwhile: >-
    kubectl rollout status statefulset/web &&
    kubectl label pod web-0 role=primary
  ships:
    - {kind: Service, spec: {selector: {role: primary}}}
    - {kind: StatefulSet, container: *slow}

- name: later-members-pod-index
  ships:
    - {kind: Service, spec: {selector: {apps.kubernetes.io/pod-index: "2"}}}
    - kind: StatefulSet
      spec: {replicas: 3}
      container: {run: "sleep 11; serve"}

- name: failed-create-and-slow-start
  meanwhile: >-
    until kubectl get events --field-selector reason=FailedCreate --output name | grep .; do sleep 1; done;
    kubectl create serviceaccount web
  ships:
    - kind: Service
    - {kind: StatefulSet, spec: {replicas: 2}, pod: {serviceAccountName: web}, container: *slow}

- name: rolling-upgrade
  before:
    ships: [{kind: Service}, {kind: Deployment, spec: {replicas: 2}}]
    once: kubectl rollout status deployment/web
  ships:
    - kind: Service
    - kind: Deployment
      spec: {replicas: 2}
      container: {run: "sleep 2; serve"}

- name: stateful-upgrade
  before:
    ships: [{kind: Service}, {kind: StatefulSet, spec: {replicas: 2}}]
    once: kubectl rollout status statefulset/web
  ships:
    - kind: Service
    - kind: StatefulSet
      spec: {replicas: 2}
      container: {run: "sleep 2; serve"}

- name: upgrade-fixes-a-crash
  before:
    ships: [{kind: Service}, {kind: Deployment, container: {run: exit 1}}]
    once: kubectl get pods --output 'jsonpath={..restartCount}' | grep '[1-9]'
  ships:
    - kind: Service
    - {kind: Deployment, spec: {minReadySeconds: 25}}

- name: slow-worker-and-migration
  ships:
    - kind: Service
    - kind: Deployment
    - {kind: Deployment, name: worker, container: *slow}
    - {kind: Job, name: migrate, container: {run: sleep 25}}

- name: migration-passes-on-a-retry
  meanwhile: >-
    until kubectl get pods --field-selector status.phase=Failed --output name | grep .; do sleep 1; done;
    kubectl create configmap database --from-literal READY=yes
  ships:
    - kind: Service
    - kind: Deployment
    - kind: Job
      name: migrate
      spec: {backoffLimit: 3}
      container:
        envFrom: [{configMapRef: {name: database, optional: true}}]
        run: "[ $READY ] && sleep 15"

- name: only-an-agent
  ships: [{kind: DaemonSet, name: agent}]

- name: scaled-to-zero
  unused: ["ruler:80"]
  ships:
    - kind: Service
    - kind: Deployment
    - {kind: Service, name: ruler}
    - {kind: StatefulSet, name: ruler, spec: {replicas: 0}}

- name: exporter-is-off
  unused: ["web:9150"]
  ships:
    - kind: Service
      spec: {ports: [{name: http, port: 80, targetPort: 8080}, {name: http-metrics, port: 9150, targetPort: http-metrics}]}
    - kind: Deployment

- name: behind-an-ingress
  ships: [{kind: Service}, {kind: Deployment}, {kind: Ingress, name: healthy}]

- name: listens-late-with-no-probe
  ships:
    - kind: Service
    - {kind: Deployment, container: {run: sleep 8; serve, readinessProbe: null}}

- name: metrics-are-off
  unused: ["web:9090"]
  ships:
    - {kind: Service, spec: {ports: [{name: http, port: 80, targetPort: 8080}, {name: metrics, port: 9090}]}}
    - kind: Deployment

- name: second-port-is-not-http
  unused: ["web:8000"]
  ships:
    - {kind: Service, spec: {ports: [{name: http, port: 80, targetPort: 8080}, {name: shell, port: 8000}]}}
    - {kind: Deployment, container: {run: "nc -ll -p 8000 -e echo SSH-2.0 & serve"}}

- name: nginx-rolling-upgrade
  before:
    ships: [&nginx-service {kind: Service, program: nginx}, {kind: Deployment, program: nginx, spec: {replicas: 2}}]
    once: kubectl rollout status deployment/web
  ships:
    - *nginx-service
    - {kind: Deployment, program: nginx, spec: {replicas: 2}, container: {env: [{name: VERSION, value: "2"}]}}

- name: nginx-has-tls-turned-off
  unused: ["web:443"]
  ships:
    - {kind: Service, spec: {ports: [{name: http, port: 80}, {name: https, port: 443}]}}
    - {kind: Deployment, program: nginx}

- name: nginx-config-is-mended
  before:
    ships:
      - {kind: ConfigMap, data: {site.conf: "server { listen 80; roott /www; }"}}
      - *nginx-service
      - &nginx {kind: Deployment, program: nginx, config: /etc/nginx/conf.d}
    once: kubectl get pods --output 'jsonpath={..restartCount}' | grep '[3-9]'
  ships:
    - {kind: ConfigMap, data: {site.conf: "server { listen 80; root /www; }"}}
    - *nginx-service
    - *nginx

- name: nginx-before-gunicorn
  ships:
    - {kind: ConfigMap, data: {site.conf: "server { listen 80; location / { proxy_pass http://api; } }"}}
    - {kind: Service, name: api, program: gunicorn}
    - {kind: Deployment, name: api, program: gunicorn}
    - *nginx-service
    - *nginx

- name: nginx-beside-a-job-with-its-labels
  ships:
    - *nginx-service
    - {kind: Deployment, program: nginx}
    - {kind: Job, name: warm-up, spec: {template: {metadata: {labels: {app: web}}}}, container: {run: sleep 65}}

- name: redis-with-no-probe
  ships:
    - &redis-service {kind: Service, name: cache, program: redis}
    - {kind: Deployment, name: cache, program: redis, container: {readinessProbe: null}}

- name: redis-with-a-replica
  ships:
    - *redis-service
    - {kind: StatefulSet, name: cache, program: redis}
    - {kind: Service, name: replica, program: redis}
    - {kind: StatefulSet, name: replica, program: redis, container: {args: [start, --replicaof, cache, "6379"]}}

- name: redis-with-its-exporter-off
  unused: ["cache-metrics:9121"]
  ships:
    - *redis-service
    - {kind: StatefulSet, name: cache, program: redis}
    - {kind: Service, name: cache-metrics, spec: {clusterIP: None, ports: [{name: metrics, port: 9121}]}}

- name: postgres-has-a-slow-init-and-no-probe
  ships:
    - {kind: ConfigMap, name: database, data: {seed.sql: "select pg_sleep(25);"}}
    - &postgres-service {kind: Service, name: database, program: postgres}
    - {kind: StatefulSet, name: database, program: postgres, config: /initdb.d, container: {readinessProbe: null}}

- name: postgres-and-a-migration
  ships:
    - *postgres-service
    - &postgres {kind: StatefulSet, name: database, program: postgres}
    - kind: Job
      name: migrate
      container:
        image: postgres:1
        run: until psql -h database -U postgres -c 'create table users (id int)'; do sleep 2; done

- name: postgres-restarts-with-a-new-setting
  before:
    ships: [*postgres-service, *postgres]
    once: kubectl rollout status statefulset/database
  ships:
    - *postgres-service
    - {kind: StatefulSet, name: database, program: postgres, container: {args: [start, -c, max_connections=50]}}

- name: gunicorn-has-no-page-at-its-root
  page: /api
  ships:
    - kind: ConfigMap
      data:
        app.py: |
          def app(environ, start_response):
              start_response("200 OK" if environ["PATH_INFO"] == "/api" else "404 Not Found", [])
              return [b"ok\n"]
    - &gunicorn-service {kind: Service, program: gunicorn}
    - {kind: Deployment, program: gunicorn, config: /app, container: {readinessProbe: null}}

- name: gunicorn-loads-for-a-minute-with-no-probe
  ships:
    - kind: ConfigMap
      data:
        app.py: |
          import time
          time.sleep(65)
          def app(environ, start_response):
              start_response("200 OK", [])
              return [b"ok\n"]
    - *gunicorn-service
    - {kind: Deployment, program: gunicorn, config: /app, container: {args: [start, --preload], readinessProbe: null}}

- name: gunicorn-crashes-until-postgres-is-up
  ships:
    - kind: ConfigMap
      data:
        app.py: |
          import socket
          socket.create_connection(("database", 5432), timeout=3).close()
          def app(environ, start_response):
              start_response("200 OK", [])
              return [b"ok\n"]
    - *postgres-service
    - *postgres
    - *gunicorn-service
    - {kind: Deployment, program: gunicorn, config: /app}

- name: gunicorn-moves-to-another-port
  before:
    ships: [*gunicorn-service, {kind: Deployment, program: gunicorn}]
    once: kubectl rollout status deployment/web
  ships:
    - {kind: Service, spec: {ports: [{name: http, port: 80, targetPort: 8000}]}}
    - kind: Deployment
      program: gunicorn
      container:
        run: exec gunicorn --bind :8000 --chdir /app app:app
        ports: [{name: http, containerPort: 8000}]
        readinessProbe: {httpGet: {port: 8000}}
