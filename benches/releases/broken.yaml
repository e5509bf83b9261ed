# Releases that never come to work. kinds.yaml explains the form.

- name: exits-at-once
  words: &unset DATABASE_URL is not set
  ships:
    - kind: Service
    - kind: Deployment
      container: &crashes {run: "echo DATABASE_URL is not set; exit 1"}

- name: no-probe-and-exits
  words: cannot reach the broker
  ships:
    - kind: Service
    - kind: Deployment
      container: {readinessProbe: null, run: "sleep 3; echo cannot reach the broker >&2; exit 1"}

- name: serves-and-exits
  words: lost the licence server
  ships:
    - kind: Service
    - kind: Deployment
      container: {run: "serve & sleep 6; echo lost the licence server; exit 1"}

- name: exits-with-0
  words: went into the background
  ships:
    - kind: Service
    - kind: Deployment
      container: {readinessProbe: null, run: "serve & sleep 2; echo went into the background"}

- name: liveness-on-wrong-port
  ships:
    - kind: Service
    - kind: Deployment
      container: {livenessProbe: {httpGet: {port: 9090}, periodSeconds: 1}}

- name: out-of-memory
  words: loading the whole index
  ships:
    - kind: Service
    - kind: Deployment
      container:
        resources: {limits: {memory: 32Mi}}
        run: serve & sleep 3; echo loading the whole index; exec dd if=/dev/zero of=/dev/null bs=100M count=1

- name: init-container-crashes
  words: migration 42 failed
  ships:
    - kind: Service
    - kind: Deployment
      pod: {initContainers: [{name: migrate, run: "echo migration 42 failed; exit 3"}]}

- name: sidecar-crashes
  words: the mesh refused our certificate
  ships:
    - kind: Service
    - kind: Deployment
      pod:
        initContainers:
          - {name: proxy, restartPolicy: Always, run: "sleep 5; echo the mesh refused our certificate; exit 1"}

- name: hook-fails
  ships:
    - kind: Service
    - kind: Deployment
      container: {lifecycle: {postStart: {exec: {command: [sh, -c, exit 7]}}}}

- name: bad-image
  ships:
    - kind: Service
    - kind: Deployment
      container: &bad-image {image: "busybox:typo"}

- name: missing-secret
  ships:
    - kind: Service
    - kind: Deployment
      container: {env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}]}

- name: missing-config-map
  ships:
    - kind: Service
    - kind: Deployment
      pod: {volumes: [{name: settings, configMap: {name: settings}}]}
      container: {volumeMounts: [{name: settings, mountPath: /settings}]}

- name: command-not-found
  ships:
    - kind: Service
    - kind: Deployment
      container: {command: [/app/server]}

- name: never-ready
  ships:
    - kind: Service
    - kind: Deployment
      container: {readinessProbe: {httpGet: {path: /healthz}}}

# The kubelet measures only now and then. A Pod that served until it did could not be told from a healthy one.
- name: evicted
  ships:
    - kind: Service
    - kind: Deployment
      container:
        resources: {limits: {ephemeral-storage: 1Mi}}
        run: dd if=/dev/zero of=/tmp/cache bs=1M count=8; sleep 45; serve

- name: unschedulable
  ships:
    - kind: Service
    - kind: Deployment
      container: {resources: {requests: {cpu: "500"}}}

- name: selector-typo
  ships:
    - {kind: Service, spec: {selector: {app: wbe}}}
    - kind: Deployment

- name: upgrade-crashes
  words: *unset
  before: &serving
    ships: [{kind: Service}, {kind: Deployment, spec: {replicas: 2}}]
    once: kubectl rollout status deployment/web
  ships:
    - kind: Service
    - {kind: Deployment, spec: {replicas: 2}, container: *crashes}

- name: upgrade-serves-and-exits
  words: the schema is too old
  before: *serving
  ships:
    - kind: Service
    - kind: Deployment
      spec: {replicas: 2}
      container: {run: "serve & sleep 6; echo the schema is too old; exit 1"}

- name: on-delete-member-crashes
  words: cannot join the first member
  ships:
    - kind: Service
    - kind: StatefulSet
      spec: {replicas: 3, updateStrategy: {type: OnDelete}}
      container: {run: "[ $HOSTNAME = web-1 ] || serve; echo cannot join the first member; exit 1"}

- name: stale-pod
  before:
    ships: [{kind: Service}, {kind: StatefulSet, container: *bad-image}]
    once: kubectl get pod web-0 | grep -E 'ErrImagePull|ImagePullBackOff'
  ships: [{kind: Service}, {kind: StatefulSet}]

- name: worker-crashes
  words: the queue does not exist
  ships:
    - kind: Service
    - kind: Deployment
    - kind: Deployment
      name: worker
      container: {readinessProbe: null, run: "sleep 3; echo the queue does not exist; exit 1"}

- name: only-an-agent-with-no-image
  ships: [{kind: DaemonSet, name: agent, container: *bad-image}]

- name: migration-fails
  words: column email already exists
  ships:
    - kind: Service
    - kind: Deployment
    - {kind: Job, name: migrate, container: {run: "echo column email already exists; exit 1"}}

- name: migration-passes-its-deadline
  ships:
    - kind: Service
    - kind: Deployment
    - {kind: Job, name: migrate, spec: {activeDeadlineSeconds: 15}, container: {run: sleep 600}}

- name: migration-has-no-image
  ships:
    - kind: Service
    - kind: Deployment
    - {kind: Job, name: migrate, container: *bad-image}

- name: listens-on-loopback
  ships:
    - kind: Service
    - kind: Deployment
      container:
        run: exec httpd -f -p 127.0.0.1:8080 -h /www
        readinessProbe: {httpGet: null, exec: {command: [wget, -qO-, "http://127.0.0.1:8080/"]}, periodSeconds: 3}

- name: wrong-target-port
  ships:
    - {kind: Service, spec: {ports: [{name: http, port: 80, targetPort: 8081}]}}
    - kind: Deployment

- name: sidecar-takes-the-ports-name
  ships:
    - {kind: Service, spec: {ports: [{name: http, port: 80, targetPort: http}]}}
    - kind: Deployment
      pod:
        containers:
          - {name: agent, run: sleep 600, ports: [{name: http, containerPort: 9000}]}
          - {name: app, ports: [{name: http, containerPort: 8080}]}

- name: ingress-names-the-target-port
  ships:
    - kind: Service
    - kind: Deployment
    - kind: Ingress
      spec:
        rules:
          - host: target-port.example
            http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 8080}}}}]}

- name: ingress-names-no-service
  ships:
    - {kind: Service, name: site}
    - {kind: Deployment, name: site}
    - {kind: Ingress, name: no-service}

- name: nginx-config-has-a-typo
  words: unknown directive "roott"
  ships:
    - {kind: ConfigMap, data: {site.conf: "server { listen 80; roott /www; }"}}
    - &nginx-service {kind: Service, program: nginx}
    - &nginx {kind: Deployment, program: nginx, config: /etc/nginx/conf.d}

- name: nginx-moved-to-an-unprivileged-port
  ships:
    - {kind: ConfigMap, data: {site.conf: "server { listen 8080; root /www; }"}}
    - *nginx-service
    - {kind: Deployment, program: nginx, config: /etc/nginx/conf.d, container: {readinessProbe: {httpGet: {port: 8080}}}}

- name: nginx-proxies-to-a-dead-port
  ships:
    - {kind: ConfigMap, data: {site.conf: "server { listen 80; location / { proxy_pass http://127.0.0.1:9000; } }"}}
    - *nginx-service
    - {kind: Deployment, program: nginx, config: /etc/nginx/conf.d, container: {readinessProbe: null}}

- name: nginx-upgrade-is-left-paused
  before:
    ships: [*nginx-service, {kind: Deployment, program: nginx}]
    once: kubectl rollout status deployment/web
  ships:
    - *nginx-service
    - {kind: Deployment, program: nginx, spec: {paused: true}, container: {env: [{name: VERSION, value: "2"}]}}

- name: nginx-serves-the-wrong-site
  no_sign: it answers 200, and only its users know which page is right
  ships:
    - {kind: ConfigMap, data: {site.conf: "server { listen 80; return 200 'Welcome to nginx'; }"}}
    - *nginx-service
    - *nginx

- name: redis-binds-to-loopback
  ships:
    - &redis-service {kind: Service, name: cache, program: redis}
    - {kind: Deployment, name: cache, program: redis, container: {args: [start, --bind, 127.0.0.1]}}

- name: redis-upgrade-has-a-bad-option
  words: FATAL CONFIG FILE ERROR
  before:
    ships: [*redis-service, {kind: Deployment, name: cache, program: redis}]
    once: kubectl rollout status deployment/cache
  ships:
    - *redis-service
    - {kind: Deployment, name: cache, program: redis, container: {args: [start, --maxmemory, 64Mi]}}

- name: selector-also-catches-redis
  ships:
    - {kind: Service, program: gunicorn, spec: {selector: {app: null, release: shop}}}
    - {kind: Deployment, program: gunicorn, spec: {template: &shop {metadata: {labels: {release: shop}}}}}
    - {kind: Deployment, name: cache, program: redis, spec: {replicas: 2, template: *shop}}

- name: postgres-listens-on-localhost
  ships:
    - &postgres-service {kind: Service, name: database, program: postgres}
    - {kind: StatefulSet, name: database, program: postgres, container: {args: [start, -c, listen_addresses=localhost]}}

- name: postgres-init-script-fails
  words: relation "users" does not exist
  ships:
    - {kind: ConfigMap, name: database, data: {seed.sql: "insert into users values (1);"}}
    - *postgres-service
    - {kind: StatefulSet, name: database, program: postgres, config: /initdb.d, container: {readinessProbe: null}}

- name: postgres-claims-an-unknown-storage-class
  ships:
    - *postgres-service
    - kind: StatefulSet
      name: database
      program: postgres
      container: {volumeMounts: [{name: data, mountPath: /data}]}
      spec:
        volumeClaimTemplates:
          - metadata: {name: data}
            spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}

- name: gunicorn-lacks-a-module
  words: No module named 'flask'
  ships:
    - {kind: ConfigMap, data: {app.py: import flask}}
    - &gunicorn-service {kind: Service, program: gunicorn}
    - &gunicorn-with-no-probe {kind: Deployment, program: gunicorn, config: /app, container: {readinessProbe: null}}

- name: gunicorn-gives-500-for-every-page
  ships:
    - kind: ConfigMap
      data:
        app.py: |
          import os
          def app(environ, start_response):
              return os.environ["DATABASE_URL"]
    - *gunicorn-service
    - *gunicorn-with-no-probe

- name: gunicorn-is-ready-half-the-time
  ships:
    - kind: ConfigMap
      data:
        app.py: |
          import time
          def app(environ, start_response):
              start_response("200 OK" if time.time() % 16 < 8 else "503 Busy", [])
              return [b"ok\n"]
    - *gunicorn-service
    - {kind: Deployment, program: gunicorn, config: /app, container: {readinessProbe: {failureThreshold: 1}}}

- name: database-outside-has-no-endpoints
  ships:
    - {kind: Service, name: database, program: postgres, spec: {selector: null}}
    - *gunicorn-service
    - {kind: Deployment, program: gunicorn}
