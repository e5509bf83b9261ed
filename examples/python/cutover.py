"""Points the Service of client.py at the Pods that have the label track=TRACK, without dropping a request.

Usage: python cutover.py TRACK [HOST:PORT]
"""

import sys

import grpc
from google.protobuf.duration_pb2 import Duration

from client import NAME, NAMESPACE
from svcops.v1.ensure_pb2 import Cutover, EnsureServiceRequest
from svcops.v1.service_ops_pb2_grpc import ServiceOpsStub
from svcops.v1.service_pb2 import ServiceDefinition, ServicePort, ServiceSpec


def main(track: str, address: str = "127.0.0.1:50051") -> None:
    spec = ServiceSpec(selector={"app": NAME, "track": track}, ports=[ServicePort(port=80, target_port=8080)])
    request = EnsureServiceRequest(
        namespace=NAMESPACE,
        app=NAME,
        service=ServiceDefinition(name=NAME, spec=spec),
        cutover=Cutover(timeout=Duration(seconds=120)),
    )
    with grpc.insecure_channel(address) as channel:
        # If the new Pods never work, this raises an error that says why, and the old ones go on serving.
        result = ServiceOpsStub(channel).EnsureService(request, timeout=130).result
    for endpoint in result.readiness.endpoints:
        print(f"New connections go to {endpoint.pod} at {endpoint.ip}")


if __name__ == "__main__":
    main(*sys.argv[1:])
