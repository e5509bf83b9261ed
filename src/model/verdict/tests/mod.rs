//! The verdict and its diagnosis, for tables of Services, slices and what stands behind them.

mod addresses;
mod histories;
mod members;
mod promises;
mod rig;
mod routes;
mod trial;
mod usual;

use serde_json::json;

use self::rig::Row;
use super::Policy;
use crate::model::{
    error::Reason,
    finding::{Named, Warning},
};

const VERDICTS: &str = r#"
- {case: a ready Pod, slices: [{}], counts: [1, 1]}
- {case: no slices yet, slices: [], blockers: [ENDPOINTS_PENDING], counts: [0, 0]}
- {case: an older generation, slices: [{metadata: {labels: {svcops/generation: "1"}}}], blockers: [ENDPOINTS_PENDING], counts: [0, 0]}
- {case: an earlier Service's slice, slices: [{metadata: {ownerReferences: [{kind: Service, uid: u0}]}}], blockers: [ENDPOINTS_PENDING], counts: [0, 0]}
- case: a Service that svcops never wrote
  service: {metadata: {labels: null}}
  slices: [{metadata: {labels: {svcops/generation: null}}}]
  counts: [1, 1]
- {case: no endpoints, slices: [{endpoints: null, ports: null}], blockers: [NO_ENDPOINTS], counts: [0, 0], says: 0 ready endpoints of 1 wanted}
- {case: none wanted, slices: [], min: 0, counts: [0, 0]}
- {case: too few, slices: [{}], min: 2, pods: [{}], blockers: [NO_ENDPOINTS], counts: [1, 1], says: matches only 1 Pod}
- {case: a typo, slices: [{endpoints: []}], pods: [&web {metadata: {labels: {app: web}}}, *web, *web], blockers: [NO_MATCHING_PODS], causes: [SELECTOR_NEAR_MISS], counts: [0, 0], says: app=wbe matches no Pods; 3 Pods have app=web}
- case: published but not serving
  slices: [{endpoints: [{targetRef: {name: a}, conditions: {ready: true, serving: false}}]}]
  blockers: [PODS_NOT_READY]
  counts: [0, 1]
- case: Pods that have no IP yet
  slices: [{endpoints: []}]
  pods:
    - &homeless {spec: {nodeName: null}, status: {conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: why}]}}
    - {status: {conditions: [], containerStatuses: [{name: app, state: {waiting: {reason: ImagePullBackOff, message: why}}}]}}
    - *homeless
  causes: [IMAGE_PULL, UNSCHEDULABLE]
  blockers: [PODS_NOT_READY]
  counts: [0, 0]
  says: "Deployment/web: the image app:1 of container app cannot be pulled (ImagePullBackOff: why) in Pod p1"
- case: serving but terminating
  slices: [{endpoints: [{targetRef: {name: a}, conditions: {serving: true, terminating: true}}]}]
  blockers: [NO_ENDPOINTS]
  counts: [0, 0]
- {case: only ready is given, slices: [{endpoints: [{addresses: [a], conditions: {ready: false}}]}], blockers: [PODS_NOT_READY], counts: [0, 1]}
- {case: no conditions, slices: [{endpoints: [{addresses: [a], conditions: {}}, {addresses: [b]}]}], counts: [2, 2]}
- {case: one Pod in two slices, slices: [{}, {}], min: 2, blockers: [NO_ENDPOINTS], counts: [1, 1]}
- {case: a named port that no container has, slices: [{ports: []}], pods: [{}], blockers: [TARGET_PORT_UNRESOLVED], counts: [1, 1], says: 'have "metrics" (TCP)'}
- case: a port that one Pod of two lacks
  slices: [{}, {ports: [], endpoints: [{targetRef: {name: b}}]}]
  min: 2
  blockers: [TARGET_PORT_UNRESOLVED]
  counts: [2, 2]
- case: an unserved port that the policy leaves out
  service: {spec: {ports: [{name: http, port: 80}, {name: admin, port: 81, targetPort: admin}]}}
  slices: [{}]
  ports: [http]
  counts: [1, 1]
- {case: a port that the Service lacks, slices: [{}], ports: [htp], blockers: [PORT_NOT_FOUND], counts: [1, 1], says: no port named htp; it has http}
- {case: no selector, service: {spec: {selector: null}}, slices: [], warnings: [NO_ENDPOINTS], counts: [0, 0]}
- {case: left over from a selector, service: {spec: {selector: null}}, slices: [{}], min: 1, blockers: [NO_ENDPOINTS], counts: [0, 0]}
- case: left over from no selector
  slices: [{metadata: {labels: {endpointslice.kubernetes.io/managed-by: endpointslicemirroring-controller.k8s.io}}}]
  blockers: [ENDPOINTS_PENDING]
  counts: [0, 0]
- case: a hand-made slice with another port name
  service: {spec: {selector: null}}
  slices: [{metadata: null, ports: [{name: www, port: 80}]}]
  min: 1
  blockers: [NO_ENDPOINTS]
  counts: [0, 0]
  says: under the name "http"
- {case: an ExternalName with a selector, service: {spec: {type: ExternalName}}, slices: [], counts: [0, 0]}
- {case: terminating, service: {metadata: {deletionTimestamp: now, finalizers: [a/b]}}, slices: [{}], blockers: [SERVICE_TERMINATING], counts: [1, 1], says: a/b}
- {case: no ingress, service: {spec: {type: LoadBalancer}}, slices: [{}], events: [[Service/web, Failed, no pool]], blockers: [LOAD_BALANCER_PENDING], causes: [LOAD_BALANCER_REFUSED], counts: [1, 1], says: "Failed: no pool"}
- {case: an empty ingress, service: {spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{}]}}}, slices: [{}], blockers: [LOAD_BALANCER_PENDING], counts: [1, 1]}
- {case: a hostname, service: {spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{hostname: h}]}}}, slices: [{}], counts: [1, 1]}
- {case: external IPs, service: {spec: {type: LoadBalancer, externalIPs: [198.51.100.1]}}, slices: [{}], counts: [1, 1]}
- {case: the load balancer is skipped, service: {spec: {type: LoadBalancer}}, slices: [{}], skip: true, counts: [1, 1]}
- {case: neither, service: {spec: {type: LoadBalancer}}, slices: [{endpoints: []}], blockers: [NO_ENDPOINTS, LOAD_BALANCER_PENDING], counts: [0, 0]}
- {case: an FQDN slice, service: {spec: {selector: null}}, slices: [{metadata: null, addressType: FQDN}], min: 1, blockers: [NO_ENDPOINTS], counts: [0, 0], says: addressType is FQDN}
- {case: another family, service: {spec: {selector: null}}, slices: [{metadata: null, addressType: IPv6}], min: 1, blockers: [NO_ENDPOINTS], counts: [0, 0], says: addressType is IPv6}
- {case: a port with no number, service: {spec: {selector: null}}, slices: [{metadata: null, ports: [{name: http}]}], min: 1, blockers: [NO_ENDPOINTS], counts: [0, 0]}
- {case: another protocol, service: {spec: {selector: null}}, slices: [{metadata: null, ports: [{name: http, port: 80, protocol: UDP}]}], min: 1, blockers: [NO_ENDPOINTS], counts: [0, 0], says: the protocol TCP}
- case: mirrored leftovers of a selector, beside an endpoint that someone wrote
  service: {spec: {selector: null}}
  slices:
    - metadata: {labels: {svcops/generation: "1", endpointslice.kubernetes.io/managed-by: endpointslicemirroring-controller.k8s.io}}
      endpoints: [{targetRef: {name: a}}, {addresses: [198.51.100.1]}]
  min: 2
  blockers: [NO_ENDPOINTS]
  counts: [1, 1]
  says: left over from a selector
- case: a load balancer port with an error
  service: {spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{ip: 203.0.113.1, ports: [{port: 80, protocol: TCP, error: a/Busy}]}]}}}
  slices: [{}]
  pods: []
  blockers: [LOAD_BALANCER_PENDING]
  causes: [LOAD_BALANCER_REFUSED]
  says: 80/TCP (a/Busy)
"#;

const CAUSES: &str = r#"
- case: scaled to zero, beside similar labels
  slices: &none [{endpoints: []}]
  pods: [{metadata: {labels: {app: web}}}]
  workloads: {Deployment: {spec: {replicas: 0}}}
  blockers: [NO_MATCHING_PODS]
  causes: [SCALED_TO_ZERO]
  says: Deployment/web is scaled to 0
- {case: a DaemonSet that fits no Node, slices: *none, pods: [], workloads: {DaemonSet: {status: {desiredNumberScheduled: 0}}}, blockers: [NO_MATCHING_PODS], causes: [SCALED_TO_ZERO]}
- {case: a suspended Job, slices: *none, pods: [], workloads: {Job: {spec: {suspend: true}}}, blockers: [NO_MATCHING_PODS], causes: [SCALED_TO_ZERO]}
- case: one member of a StatefulSet that is scaled to zero
  service: {spec: {selector: {app: null, statefulset.kubernetes.io/pod-name: web-2}}}
  slices: *none
  pods: []
  workloads: {StatefulSet: {spec: {replicas: 0}}}
  blockers: [NO_MATCHING_PODS]
  causes: [SCALED_TO_ZERO]
- case: a full quota
  slices: *none
  pods: []
  workloads: {Deployment: {status: {replicas: 0, updatedReplicas: 0, conditions: &refusal [{type: ReplicaFailure, status: "True", message: exceeded quota}]}}}
  blockers: [NO_MATCHING_PODS]
  causes: [PODS_NOT_CREATED]
  says: (exceeded quota); raise the ResourceQuota
- {case: a refusal of an older revision, member: Deployment, pods: [{status: {phase: Pending, conditions: []}}], workloads: {Deployment: {status: {availableReplicas: 0, conditions: *refusal}}}, blockers: [ROLLOUT_INCOMPLETE]}
- {case: a refused StatefulSet, slices: *none, pods: [], workloads: {StatefulSet: {status: {replicas: 0}}}, events: [[StatefulSet/web, FailedCreate, violates PodSecurity]], blockers: [NO_MATCHING_PODS], causes: [PODS_NOT_CREATED], says: securityContext}
- {case: an old refusal, slices: *none, pods: [], workloads: {StatefulSet: {}}, events: [[StatefulSet/web, FailedCreate, old]], blockers: [NO_MATCHING_PODS], says: has not created a Pod for it yet}
- {case: a near miss of a template, slices: *none, pods: [], workloads: {Deployment: {spec: {template: {metadata: {labels: {app: web}}}}}}, blockers: [NO_MATCHING_PODS], causes: [SELECTOR_NEAR_MISS], says: the Pod template of Deployment/web has app=web}
- {case: another namespace, slices: *none, pods: [], elsewhere: [staging], blockers: [NO_MATCHING_PODS], causes: [PODS_IN_OTHER_NAMESPACE], says: but it does in staging}
- {case: a typo beats another namespace, slices: *none, pods: [{metadata: {labels: {app: web}}}], elsewhere: [staging], blockers: [NO_MATCHING_PODS], causes: [SELECTOR_NEAR_MISS]}
- {case: nothing at all, slices: *none, pods: [], blockers: [NO_MATCHING_PODS], says: the namespace has no Pods}
- case: an unbound claim
  slices: *none
  pods: [&claiming {spec: {nodeName: null, volumes: [{persistentVolumeClaim: {claimName: data}}]}, status: {conditions: [{type: PodScheduled, status: "False", message: no room}]}}]
  claims: [data]
  events: [[PersistentVolumeClaim/data, FailedBinding, no volumes]]
  blockers: [PODS_NOT_READY]
  causes: [VOLUME_PENDING]
  says: "PersistentVolumeClaim/data is not bound (FailedBinding: no volumes)"
- {case: a missing claim, slices: *none, pods: [*claiming], blockers: [PODS_NOT_READY], causes: [VOLUME_PENDING], says: does not exist}
- {case: a claim that waits for its Pod, slices: *none, pods: [*claiming], claims: [data], events: [[PersistentVolumeClaim/data, WaitForFirstConsumer, waiting]], blockers: [PODS_NOT_READY], causes: [UNSCHEDULABLE], says: no room}
- {case: a missing ConfigMap, slices: *none, pods: [&starting {status: {phase: Pending, conditions: []}}], events: [[Pod/p0, FailedMount, configmap "x" not found]], blockers: [PODS_NOT_READY], causes: [MOUNT_FAILED], says: configmap "x"}
- {case: a Pod that is just starting, slices: *none, pods: [*starting], blockers: [PODS_NOT_READY], says: have not started yet}
- {case: a missing key, slices: *none, pods: [{status: {conditions: [], containerStatuses: [{name: app, state: {waiting: {reason: CreateContainerConfigError, message: no key url}}}]}}], blockers: [PODS_NOT_READY], causes: [CONFIG_ERROR], says: no key url}
- case: an init container that crashes, and says so in colour
  slices: *none
  pods: [{status: {conditions: [], initContainerStatuses: [{name: migrate, restartCount: 2, state: {terminated: {exitCode: 3, message: "\e[31mno\ndatabase"}}}]}}]
  blockers: [PODS_NOT_READY]
  causes: [CRASHING]
  says: "init container migrate crashes (exited with code 3; 2 restarts)"
  never_says: database
- case: a program whose name comes from a Secret
  slices: *none
  pods: [{spec: {containers: [{name: app, command: ["$(PW)"]}]}, status: {conditions: [], containerStatuses: [{name: app, state: {waiting: {reason: RunContainerError, message: 'exec: "hunter2": not found'}}}]}}]
  blockers: [PODS_NOT_READY]
  causes: [CONFIG_ERROR]
  says: $(PW)
  never_says: hunter2
- case: between two crashes
  slices: *none
  pods: [&restarted {status: {conditions: [], containerStatuses: [{name: app, restartCount: 4, state: {running: {startedAt: 0}}, lastState: {terminated: {exitCode: 1}}}]}}]
  blockers: [PODS_NOT_READY]
  causes: [CRASHING]
  says: logs p0 -c app --previous
- {case: long after a crash, at: 3600, slices: *none, pods: [*restarted], events: [[Pod/p0, Unhealthy, "Readiness probe failed: 503"]], blockers: [PODS_NOT_READY], causes: [PROBE_FAILING], says: "503"}
- {case: a slow init container, slices: *none, pods: [{status: {conditions: [], initContainerStatuses: [{name: wait, state: {running: {}}}]}}], blockers: [PODS_NOT_READY], causes: [INITIALIZING], says: init container wait}
- case: a fix that is starting, beside the crashing Pod that it replaces
  slices: *none
  pods:
    - &old_crash {metadata: {creationTimestamp: "2020-01-01T00:00:00Z"}, status: {conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 1}}}]}}
    - metadata: &fix {creationTimestamp: "2020-01-02T00:00:00Z", labels: {pod-template-hash: i}, ownerReferences: [{kind: ReplicaSet, name: web-i, controller: true}]}
      status: {phase: Pending, conditions: []}
  blockers: [PODS_NOT_READY]
  says: "p0: of an older revision"
- {case: an old Pod that crashes once the new one is ready, slices: [{}], min: 2, pods: [*old_crash, {metadata: *fix}], blockers: [PODS_NOT_READY], causes: [CRASHING]}
- {case: a Pod whose name is no clue, slices: *none, pods: [], workloads: {StatefulSet: {status: {replicas: 0}}}, events: [[StatefulSet/web, FailedCreate, pods "quota-0" violates PodSecurity]], blockers: [NO_MATCHING_PODS], causes: [PODS_NOT_CREATED], says: securityContext}
- {case: a gate, slices: *none, pods: [{spec: {readinessGates: [{conditionType: a/b}]}, status: {conditions: []}}], blockers: [PODS_NOT_READY], causes: [READINESS_GATE], says: gate a/b}
- {case: a silent Node, slices: *none, pods: [{status: {conditions: [], containerStatuses: [{name: app, image: app, imageID: "", ready: true, restartCount: 0}]}}], blockers: [PODS_NOT_READY], causes: [NODE_LOST], says: Node n1 has stopped reporting}
- case: the Pod that has the named port is the one that crashes
  slices: [{ports: []}]
  pods: [{}, {spec: {containers: [{name: app, ports: [{name: web, containerPort: 80}]}]}, status: {conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 1}}}]}}]
  blockers: [TARGET_PORT_UNRESOLVED]
  causes: [CRASHING]
- case: a refusal in the conditions
  service: {spec: {type: LoadBalancer}, status: {conditions: [{type: a/Satisfied, status: "False", reason: no_pool, message: no pool matches}, {type: PortsError, status: "False"}]}}
  slices: [{}]
  pods: []
  blockers: [LOAD_BALANCER_PENDING]
  causes: [LOAD_BALANCER_REFUSED]
  says: no pool matches
- case: a claim that has failed, and goes on saying that it waits
  slices: *none
  pods: [*claiming]
  claims: [data]
  events: [[PersistentVolumeClaim/data, ProvisioningFailed, no such zone, {lastTimestamp: -9}], [PersistentVolumeClaim/data, ExternalProvisioning, waiting, {type: Normal}]]
  blockers: [PODS_NOT_READY]
  causes: [VOLUME_PENDING]
  says: no such zone
- case: a mount failure that has passed, and then a long pull
  slices: *none
  pods: [*starting]
  events: [[Pod/p0, FailedMount, timed out, {lastTimestamp: -60}], [Pod/p0, Pulling, Pulling image "app:1", {type: Normal, lastTimestamp: -50}]]
  blockers: [PODS_NOT_READY]
  says: Pending (Pulling image "app:1")
- {case: a device that cannot be prepared, slices: *none, pods: [*starting], events: [[Pod/p0, FailedPrepareDynamicResources, no driver gpu.example.com]], blockers: [PODS_NOT_READY], causes: [MOUNT_FAILED], says: "a claimed device (FailedPrepareDynamicResources: no driver"}
- case: an image volume that cannot be pulled
  slices: *none
  pods: [{spec: {volumes: [{image: {reference: "model:7"}}]}, status: {conditions: [], containerStatuses: [{name: app, state: {waiting: {reason: ImagePullBackOff, message: Back-off pulling image "model:7"}}}]}}]
  events: [[Pod/p0, Failed, 'Failed to pull image "model:7": denied']]
  blockers: [PODS_NOT_READY]
  causes: [IMAGE_PULL]
  says: "the image model:7 of a volume cannot be pulled (ImagePullBackOff: denied)"
- {case: a probe that has failed twice, at: 9, slices: *none, pods: [&probed {status: {conditions: [], containerStatuses: [{name: app, state: {running: {startedAt: 0}}}]}}], events: [[Pod/p0, Unhealthy, "Readiness probe failed: 503", {count: 2}]], blockers: [PODS_NOT_READY], says: starting}
- {case: a probe that keeps failing, at: 9, slices: *none, pods: [*probed], events: [[Pod/p0, Unhealthy, "(combined from similar events): Readiness probe failed: 503", {count: 3}]], blockers: [PODS_NOT_READY], causes: [PROBE_FAILING], says: "(Readiness probe failed: 503)"}
- case: another container's probe
  slices: *none
  pods: [&killed {status: {conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 137}}}]}}]
  events: [[Pod/p0, Unhealthy, Startup probe failed, {involvedObject: {fieldPath: "spec.initContainers{proxy}"}}]]
  blockers: [PODS_NOT_READY]
  causes: [CRASHING]
  never_says: probe
- {case: a probe of no container in particular, slices: *none, pods: [*killed], events: [[Pod/p0, Unhealthy, Liveness probe failed]], blockers: [PODS_NOT_READY], causes: [CRASHING], says: Liveness probe failed}
- case: a hook that fails because its container has died
  slices: *none
  pods: [{spec: {containers: [{name: app, lifecycle: {postStart: {exec: {command: [/register]}}}}]}, status: {conditions: [], containerStatuses: [{name: app, state: {waiting: {reason: PostStartHookError}}, lastState: {terminated: {exitCode: 1}}}]}}]
  blockers: [PODS_NOT_READY]
  causes: [CRASHING]
- {case: a label that the app will set, service: &primary {spec: {selector: {role: primary}}}, slices: *none, pods: [{metadata: {labels: {role: replica}}}], workloads: {StatefulSet: {}}, blockers: [NO_MATCHING_PODS], says: the label role=primary is awaited}
- {case: a crash before it can set it, service: *primary, slices: *none, pods: [*killed], workloads: {StatefulSet: {}}, blockers: [NO_MATCHING_PODS], causes: [CRASHING]}
- {case: a label that an operator will set, service: *primary, slices: *none, pods: [{metadata: {ownerReferences: [{kind: Cluster, name: db, controller: true}]}}], blockers: [NO_MATCHING_PODS], says: is awaited}
- {case: that key with another value, service: *primary, slices: *none, pods: [], workloads: {StatefulSet: {spec: {template: {metadata: {labels: {role: leader}}}}}}, blockers: [NO_MATCHING_PODS], causes: [SELECTOR_NEAR_MISS]}
- {case: that key misspelt, service: *primary, slices: *none, pods: [], workloads: {StatefulSet: {spec: {template: {metadata: {labels: {rol: main}}}}}}, blockers: [NO_MATCHING_PODS], causes: [SELECTOR_NEAR_MISS]}
- {case: that value under another key, service: *primary, slices: *none, pods: [], workloads: {StatefulSet: {spec: {template: {metadata: {labels: {tier: primary}}}}}}, blockers: [NO_MATCHING_PODS], causes: [SELECTOR_NEAR_MISS]}
- {case: a Pod of no workload that has failed, slices: *none, pods: [{metadata: {ownerReferences: null}, spec: {restartPolicy: Never}, status: {phase: Failed, conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 1}}}]}}], blockers: [PODS_NOT_READY], causes: [CRASHING], says: logs p0 -c app}
- {case: one eviction, slices: *none, pods: [&evicted {status: {phase: Failed, reason: Evicted, message: disk, conditions: []}}], blockers: [PODS_NOT_READY], says: "Evicted: disk"}
- {case: evictions of an older revision, slices: *none, pods: [*evicted, *evicted, {metadata: *fix, status: {phase: Pending, conditions: []}}], blockers: [PODS_NOT_READY], never_says: Evicted}
- {case: Pods that may not be read, slices: *none, blockers: [NO_ENDPOINTS], says: "the Pods could not be looked up: listing them is forbidden"}
"#;

const WARNINGS: &str = r#"
- {case: healthy, pods: [{}], workloads: {Deployment: {}, StatefulSet: {}, DaemonSet: {}}}
- {case: nothing may be read, warnings: [INSPECTION_INCOMPLETE], says: "Pods, Deployments, StatefulSets, DaemonSets, NetworkPolicies could not"}
- case: new Pods crash
  slices: [{endpoints: [{targetRef: {name: a}}, {targetRef: {name: b}, conditions: {serving: false}}]}]
  pods: [{}, &crashing {status: {conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 7}}}]}}]
  workloads: {Deployment: {status: {replicas: 2}}}
  warnings: [SOME_PODS_NOT_READY, ROLLOUT_INCOMPLETE]
  says: exited with code 7
- {case: a terminating Pod, slices: [{endpoints: [{targetRef: {name: a}}, {targetRef: {name: b}, conditions: {serving: false, terminating: true}}]}], pods: [{}]}
- {case: blocking on a rollout, pods: [{}, *crashing], workloads: {Deployment: {status: {replicas: 2}}}, block_on: [ROLLOUT_INCOMPLETE], blockers: [ROLLOUT_INCOMPLETE], causes: [CRASHING]}
- {case: a list that is too long, pods: [{}], has_too_many_pods: true, block_on: [SEVERAL_WORKLOADS], blockers: [INSPECTION_INCOMPLETE], says: "SEVERAL_WORKLOADS cannot be ruled out, as the Pods could not be looked up: there are too many"}
- {case: an unobserved change, pods: [{}], workloads: {Deployment: {metadata: {generation: 2}}}, warnings: [ROLLOUT_INCOMPLETE]}
- {case: a missed deadline, pods: [{}], workloads: {Deployment: {status: {conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}}}, warnings: [ROLLOUT_INCOMPLETE], says: progress deadline}
- {case: a StatefulSet in between, pods: [{}], workloads: {StatefulSet: {status: {currentRevision: a, updateRevision: b}}}, warnings: [ROLLOUT_INCOMPLETE]}
- {case: a partition that is done, pods: [{}], workloads: {StatefulSet: {spec: {updateStrategy: {rollingUpdate: {partition: 1}}}, status: {updatedReplicas: 0, currentRevision: a, updateRevision: b}}}}
- {case: updates on deletion, pods: [{}], workloads: {DaemonSet: {spec: {updateStrategy: {type: OnDelete}}, status: {updatedNumberScheduled: 0}}}}
- {case: updates on deletion and a missing member, pods: [{}], workloads: {StatefulSet: {spec: {replicas: 3, updateStrategy: {type: OnDelete}}}}, warnings: [ROLLOUT_INCOMPLETE], says: 1 of 3 Pods are ready}
- {case: just restarted, at: 8, pods: [&again {status: {containerStatuses: [{name: app, ready: true, restartCount: 2, state: {running: {startedAt: 0}}, lastState: {terminated: {exitCode: 0, startedAt: -5, finishedAt: 0}}}]}}], block_on: [RESTARTING], blockers: [RESTARTING], causes: [CRASHING], says: exited 8s ago}
- {case: its failed run is outlived, at: 16, pods: [*again], block_on: [RESTARTING], warnings: [RESTARTING], says: exited with code 0; 2 restarts}
- {case: restarted long ago, at: 601, pods: [*again]}
- {case: one OOM kill a day, at: 1, pods: [{status: {containerStatuses: [{name: app, ready: true, restartCount: 9, state: {running: {startedAt: 0}}, lastState: {terminated: {exitCode: 137, startedAt: -86400, finishedAt: 0}}}]}}], block_on: [RESTARTING], warnings: [RESTARTING]}
- {case: an init container that needed two tries, at: 1, pods: [{status: {initContainerStatuses: [{name: wait, ready: true, restartCount: 1, state: {terminated: {exitCode: 0}}, lastState: {terminated: {exitCode: 1, finishedAt: 0}}}]}}], block_on: [RESTARTING]}
- {case: a crash that only the Pod shows yet, at: 1, pods: [{status: {conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 1, startedAt: -3, finishedAt: 0}}}]}}], block_on: [RESTARTING], blockers: [RESTARTING], causes: [CRASHING]}
- {case: a DaemonSet in between, pods: [{}], workloads: {DaemonSet: {status: {updatedNumberScheduled: 0}}}, warnings: [ROLLOUT_INCOMPLETE]}
- {case: another app's rollout, pods: [{}], workloads: {Deployment: {metadata: {name: db, generation: 2}, spec: {template: {metadata: {labels: {app: db}}}}}}}
- {case: an undeclared port, service: &numbered {spec: {ports: [{name: http, port: 80, targetPort: 80}]}}, pods: [{}], warnings: [TARGET_PORT_UNDECLARED], says: declares only 9090/TCP}
- {case: no declared ports, service: *numbered, pods: [&bare {spec: {containers: [{name: app}]}}]}
- {case: only a mesh's ports, service: *numbered, pods: [{spec: {containers: [{name: app}, {name: istio-proxy, ports: [{containerPort: 15090}]}]}}]}
- {case: two Deployments, pods: [{}, {metadata: {ownerReferences: &other [{kind: ReplicaSet, name: console-h, controller: true}]}}], warnings: [SEVERAL_WORKLOADS], says: "Deployment/console, Deployment/web"}
- {case: two ReplicaSets of one, pods: [{}, {metadata: {labels: {pod-template-hash: i}, ownerReferences: [{kind: ReplicaSet, name: web-i, controller: true}]}}]}
- {case: a canary, pods: [{}, {metadata: {labels: {track: canary}, ownerReferences: *other}}]}
- {case: a Job's Pod, pods: [{}, {metadata: {labels: {version: v2}, ownerReferences: &job [{kind: Job, name: migrate, controller: true}]}}], warnings: [SEVERAL_WORKLOADS]}
- {case: a finished Job's Pod, pods: [{}, {metadata: {ownerReferences: *job}, status: {phase: Succeeded}}]}
- {case: default deny, service: *numbered, pods: [*bare], policies: [{}], warnings: [NETWORK_POLICY_DENIES], says: port 80/TCP}
- {case: a rule for a range, service: *numbered, pods: [*bare], policies: [{}, {ingress: [{ports: [{port: 70, endPort: 90}]}]}]}
- {case: a rule for UDP, service: *numbered, pods: [*bare], policies: [{ingress: [{ports: [{port: 80, protocol: UDP}]}]}], warnings: [NETWORK_POLICY_DENIES]}
- {case: egress only, service: *numbered, pods: [*bare], policies: [{policyTypes: [Egress]}]}
- {case: other Pods' policy, service: *numbered, pods: [*bare], policies: [{podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [wbe]}]}}]}
- {case: a Node with no Pod, service: &local {spec: {internalTrafficPolicy: Local}}, pods: [{}], nodes: {n1: {}, n2: {}}, warnings: [LOCAL_TRAFFIC_POLICY], says: (n2)}
- {case: a tainted Node with no Pod, service: *local, pods: [{}], nodes: {n1: {}, n2: {taints: [{effect: NoSchedule}]}}}
- case: another IP than was asked for
  service: {spec: {type: LoadBalancer, loadBalancerIP: 203.0.113.2}, status: {loadBalancer: {ingress: [{ip: 203.0.113.1}]}}}
  pods: [{}]
  warnings: [LOAD_BALANCER_IP_MISMATCH]
"#;

const RELEASES: &str = r#"
- {case: a workload that has rolled out, member: Deployment, pods: [{}], workloads: {Deployment: {}}, counts: [1, 1]}
- {case: one that does not exist, member: Deployment, pods: [], blockers: [OBJECT_NOT_FOUND]}
- {case: one that crashes, member: Deployment, pods: [&crashing {status: {conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 7}}}]}}], workloads: {Deployment: {status: {availableReplicas: 0}}}, blockers: [ROLLOUT_INCOMPLETE], causes: [CRASHING], counts: [0, 1]}
- {case: a Job at work, member: Job, pods: [], workloads: {Job: {}}, blockers: [JOB_INCOMPLETE], says: 0 of 1 completions}
- {case: a suspended Job, member: Job, pods: [], workloads: {Job: {spec: {suspend: true}}}, blockers: [JOB_INCOMPLETE], causes: [SCALED_TO_ZERO]}
- {case: a complete Job, member: Job, pods: [], workloads: {Job: {status: {succeeded: 1, conditions: [{type: Complete, status: "True"}]}}}, counts: [1, 1]}
- case: a Job that is failing, while its Pods are stopped
  member: Job
  pods: []
  workloads: {Job: {status: {conditions: [{type: FailureTarget, status: "True", reason: DeadlineExceeded, message: too long}]}}}
  blockers: [JOB_INCOMPLETE]
  causes: [JOB_FAILED]
  says: "DeadlineExceeded: too long"
- {case: a healthy Rollout, block_on: &rollouts [ROLLOUT_INCOMPLETE], pods: [&argo {metadata: {labels: {pod-template-hash: null, rollouts-pod-template-hash: h}}}], workloads: {Rollout: {}}}
- {case: one that is not observed, block_on: *rollouts, pods: [*argo], workloads: {Rollout: {status: {observedGeneration: "1", abort: true}}}, blockers: [ROLLOUT_INCOMPLETE], says: has not seen}
- {case: an aborted one, block_on: *rollouts, pods: [*argo], workloads: {Rollout: {status: {phase: Degraded, abort: true, message: analysis failed}}}, blockers: [ROLLOUT_INCOMPLETE], causes: [ROLLOUT_ABORTED], says: analysis failed}
- {case: a degraded one, member: Rollout, pods: [*argo], workloads: {Rollout: {status: {phase: Degraded, message: ProgressDeadlineExceeded}}}, blockers: [ROLLOUT_INCOMPLETE], says: Degraded (ProgressDeadlineExceeded)}
- case: a pause with no end
  member: Rollout
  pods: [*argo]
  workloads: {Rollout: {spec: &steps {strategy: {canary: {steps: [{pause: {duration: 1m}}, {pause: {}}]}}}, status: {phase: Paused, currentStepIndex: 1, pauseConditions: [{reason: CanaryPauseStep}]}}}
  warnings: [ROLLOUT_INCOMPLETE]
  says: until it is promoted
- {case: a pause that ends, member: Rollout, pods: [*argo], workloads: {Rollout: {spec: *steps, status: {phase: Paused, currentStepIndex: 0, pauseConditions: [{reason: CanaryPauseStep}]}}}, blockers: [ROLLOUT_INCOMPLETE]}
- {case: a manual promotion, member: Rollout, pods: [*argo], workloads: {Rollout: {spec: {strategy: {blueGreen: {autoPromotionEnabled: false}}}, status: {phase: Paused, pauseConditions: [{reason: BlueGreenPause}]}}}, warnings: [ROLLOUT_INCOMPLETE]}
- case: a change to the Deployment that lends its template
  member: Rollout
  pods: [*argo]
  workloads: {Rollout: &borrower {spec: {workloadRef: {kind: Deployment, name: web}}, status: {workloadObservedGeneration: "1"}}, Deployment: {metadata: {generation: 2}}}
  blockers: [ROLLOUT_INCOMPLETE]
  says: the latest change to Deployment/web
- {case: an operator's Pods, block_on: *rollouts, pods: [&operated {metadata: &owned {ownerReferences: [{kind: Cluster, name: db, controller: true}]}}], warnings: [INSPECTION_INCOMPLETE], says: the status of Cluster/db was not read}
- {case: one of which crashes, block_on: *rollouts, pods: [*operated, {<<: *crashing, metadata: *owned}], blockers: [ROLLOUT_INCOMPLETE], causes: [CRASHING], warnings: [INSPECTION_INCOMPLETE]}
- case: the last of many owners has an aborted Rollout
  block_on: *rollouts
  pods:
    - {metadata: {ownerReferences: [{kind: Job, name: a, controller: true}]}}
    - {metadata: {ownerReferences: [{kind: Job, name: b, controller: true}]}}
    - {metadata: {ownerReferences: [{kind: Job, name: c, controller: true}]}}
    - {metadata: {ownerReferences: [{kind: Job, name: d, controller: true}]}}
    - {metadata: {ownerReferences: [{kind: Job, name: e, controller: true}]}}
    - *argo
  workloads: {Rollout: {status: {phase: Degraded, abort: true}}}
  blockers: [ROLLOUT_INCOMPLETE]
  causes: [ROLLOUT_ABORTED]
  warnings: [SEVERAL_WORKLOADS]
- {case: idle, slices: &none [{endpoints: []}], pods: [], workloads: &zero {Deployment: {spec: {replicas: 0}, status: {replicas: 0, updatedReplicas: 0}}}, allow_idle: [Deployment/web], warnings: [IDLE]}
- {case: idle but another is allowed to be, slices: *none, pods: [], workloads: *zero, allow_idle: [Deployment/admin], blockers: [NO_MATCHING_PODS], causes: [SCALED_TO_ZERO]}
- {case: a mistyped selector is not idle, service: {spec: {selector: {app: web}}}, slices: *none, pods: [], workloads: *zero, allow_idle: &all ["*"], blockers: [NO_MATCHING_PODS], causes: [SELECTOR_NEAR_MISS]}
- {case: nor is a DaemonSet that fits no Node, slices: *none, pods: [], workloads: {DaemonSet: {status: {desiredNumberScheduled: 0}}}, allow_idle: *all, blockers: [NO_MATCHING_PODS], causes: [SCALED_TO_ZERO]}
- {case: nor a Rollout with no Pod yet, slices: *none, pods: [], workloads: {<<: *zero, Rollout: *borrower}, allow_idle: *all, blockers: [NO_MATCHING_PODS], says: Rollout/web has not created}
- {case: a disabled exporter, service: &metrics {spec: {ports: [{name: http, port: 80}, {name: http-metrics, port: 81, targetPort: exporter}]}}, pods: [{}], optional_metrics: true, warnings: [TARGET_PORT_UNRESOLVED]}
- {case: the same unasked, service: *metrics, pods: [{}], blockers: [TARGET_PORT_UNRESOLVED]}
- {case: with no other port, service: {spec: {ports: [{name: metrics, port: 81, targetPort: exporter}]}}, pods: [{}], optional_metrics: true, blockers: [TARGET_PORT_UNRESOLVED]}
- {case: an undeclared port for metrics, service: {spec: {ports: [{name: http, port: 80, targetPort: 9090}, {name: metrics, port: 81, targetPort: 81}]}}, slices: [{ports: [{name: http, port: 9090}, {name: metrics, port: 81}]}], pods: [{}]}
- {case: a headless Service of two workloads, service: {spec: {clusterIP: None}}, pods: [{}, {metadata: {ownerReferences: &other [{kind: ReplicaSet, name: other-h, controller: true}]}}]}
- {case: one for the metrics of two, service: {spec: {ports: [{name: http, port: 80, targetPort: metrics}]}}, pods: [{}, {metadata: {ownerReferences: *other}}]}
- {case: one workload for each zone, pods: [{metadata: {labels: {name: web-zone-a}}}, {metadata: {labels: {name: web-zone-b}, ownerReferences: *other}}]}
- {case: no selector and no ports, service: {spec: {selector: null, ports: null}}, slices: []}
- {case: a default deny, service: {spec: {ports: [{name: http, port: 80, targetPort: 9090}]}}, pods: [{}], policies: [{}], warnings: [NETWORK_POLICY_DENIES], says: Calico's own were not read}
"#;

fn check(table: &str, policy: fn(&Row) -> Policy) {
    for row in serde_saphyr::from_str::<Vec<Row>>(table).unwrap() {
        let explained = row.verdict(policy(&row)).unwrap();
        let said = explained.warnings.iter().fold(explained.summary(), |said, warning| format!("{said} {warning}"));
        let found: [Vec<&str>; 3] = [
            explained.blockers.iter().map(|blocker| blocker.reason.name()).collect(),
            explained.causes().map(|cause| cause.reason.name()).collect(),
            explained.warnings.iter().map(|warning| warning.reason.name()).collect(),
        ];
        assert_eq!(json!(found), json!([row.blockers, row.causes, row.warnings]), "{}: {said}", row.case);
        assert!(
            row.counts.is_none_or(|counts| counts == (explained.ready, explained.total)),
            "{}: {explained:?}",
            row.case
        );
        assert!(said.contains(&row.says), "{}: {said}", row.case);
        assert!(row.never_says.as_ref().is_none_or(|words| !said.contains(words)), "{}: {said}", row.case);
        for blocker in &explained.blockers {
            assert!(
                blocker.causes.first().is_none_or(|cause| blocker.message.starts_with(&cause.message)),
                "{}: {said}",
                row.case
            );
        }
    }
}

/// SERVICE_NOT_FOUND, SETTLING and CLUSTER_UNREACHABLE come of time and of the watches; `ops::waits` tests those.
#[test]
fn the_verdict_on_each_fixture() {
    check(VERDICTS, Row::policy);
}

#[test]
fn each_cause_is_found_and_a_look_alike_is_not() {
    check(CAUSES, Row::policy);
}

#[test]
fn each_warning_is_given_and_none_cries_wolf() {
    check(WARNINGS, Row::inspecting_policy);
}

#[test]
fn each_member_of_a_release_gets_its_verdict() {
    check(RELEASES, Row::inspecting_policy);
}

#[test]
fn a_rollout_is_not_ready_on_a_template_that_may_not_be_read() {
    let row = "{member: Rollout, pods: [], refused: [Deployment], workloads: {Rollout: \
               {spec: {workloadRef: {kind: Deployment, name: web}}, status: {workloadObservedGeneration: '1'}}}}";
    let row: Row = serde_saphyr::from_str(row).unwrap();
    assert_eq!(row.verdict(row.inspecting_policy()).err().map(|error| error.reason), Some(Reason::Forbidden));
}

#[test]
fn what_may_not_be_read_is_never_taken_as_fine() {
    use Warning::*;
    let of_pods =
        [RolloutIncomplete, Restarting, TargetPortUndeclared, TargetPortAmbiguous, SeveralWorkloads, NotListening];
    for warning in of_pods.into_iter().chain([NetworkPolicyDenies, LocalTrafficPolicy, ExternalIpShared, RouteBroken]) {
        let service = json!({"spec": {"internalTrafficPolicy": "Local", "externalIPs": ["192.0.2.1"]}});
        let row = Row {
            service: serde_json::from_value(service).unwrap(),
            block_on: vec![warning.to_string()],
            ..Row::default()
        };
        assert_eq!(
            row.verdict(Policy { probe: warning == NotListening, ..row.policy() }).err().map(|error| error.reason),
            Some(Reason::Forbidden),
            "{warning}"
        );
    }
}
