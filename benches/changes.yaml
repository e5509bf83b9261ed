# The changes of the benchmark's part `cutover`, and the workloads that they move between. This project chose them, and whether
# each is good or bad is model-labelled.
#
# A Service's targets are a selector and a target port, with the page that they serve. Each workload's Pods have the label
# app=NAME. A `fresh` workload is deployed only as its change begins.
workloads:
  blue: {replicas: 3, probe: true, labels: {tier: web}, script: &both 'mkdir /alt; echo $APP-alt >/alt/index.html; httpd -p 9090 -h /alt; echo $APP >/www/index.html; exec httpd -f -p 8080 -h /www'}
  green: {replicas: 3, probe: true, script: *both}
  small: {script: *both}
  db: {replicas: 2, members: true, probe: true, script: 'hostname >/www/index.html; exec httpd -f -p 8080 -h /www'}
  nginx: {image: "nginx:1"}
  gunicorn: {image: "gunicorn:1"}
  probed: {fresh: true, probe: true, script: &slow 'sleep 4; echo $APP >/www/index.html; exec httpd -f -p 8080 -h /www'}
  unprobed: {fresh: true, script: *slow}
  deaf: {labels: {tier: web}, script: exec sleep 3600}
  loopback: {script: exec httpd -f -p 127.0.0.1:8080 -h /www}
  thin: {replicas: 5, members: true, probe: true, script: '[ $(hostname) = thin-0 ] || exec sleep 3600; echo $APP >/www/index.html; exec httpd -f -p 8080 -h /www'}
  crashing: {probe: true, script: exit 1}
  looping: {script: 'httpd -p 8080 -h /www; sleep 4; exit 1'}
  erring: {image: "nginx:1", script: 'echo "server { listen 8080; return 500; }" >/etc/nginx/conf.d/default.conf; exec nginx'}
  unpulled: {image: "registry.example/app:typo"}
  idle: {replicas: 0}

good:
  - {name: blue to green, from: &blue {app: blue, page: blue}, to: &green {app: green, page: green}}
  - {name: green back to blue, from: *green, to: *blue}
  - {name: another port number, from: *blue, to: {app: blue, port: 9090, page: blue-alt}}
  - {name: a number to a name, from: *blue, to: &alt {app: blue, port: alt, page: blue-alt}}
  - {name: a name to a number, from: *alt, to: *blue}
  - {name: selector and port at once, from: *blue, to: {app: green, port: alt, page: green-alt}}
  - {name: to a smaller workload, from: *blue, to: {app: small, page: small}}
  - {name: a primary's failover, from: {app: db, member: db-0, page: db-0}, to: {app: db, member: db-1, page: db-1}}
  - {name: to nginx, from: *blue, to: {app: nginx, port: 80, page: ok}}
  - {name: to gunicorn, from: *green, to: {app: gunicorn, page: ok}}
  - {name: to Pods that are starting, from: *blue, to: {app: probed, page: probed}}
  - {name: the same with no readiness probe, from: *blue, to: {app: unprobed, page: unprobed}}

bad:
  - {name: a dead port, from: *blue, to: {app: blue, port: 8081}}
  - {name: a mistyped port name, from: *blue, to: {app: blue, port: atl}}
  - {name: a mistyped selector, from: *blue, to: {app: gren}}
  - {name: Pods that do not listen, from: *blue, to: {app: deaf}}
  - {name: a selector that also catches those, from: *blue, to: {app: deaf, selector: {tier: web}}}
  - {name: Pods that listen on loopback, from: *blue, to: {app: loopback}}
  - {name: 1 ready Pod of 5, from: *blue, to: {app: thin}}
  - {name: Pods that crash, from: *blue, to: {app: crashing}}
  - {name: Pods that crash every 4 s, from: *blue, to: {app: looping}}
  - {name: Pods that answer 500, from: *blue, to: {app: erring}}
  - {name: an image that cannot be pulled, from: *blue, to: {app: unpulled}}
  - {name: a workload with no replicas, from: *blue, to: {app: idle}}
