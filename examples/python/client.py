"""Ensures a Service, shows the wait's progress, and reads an error's reason.

Usage: python client.py [HOST:PORT]
"""

import sys
from pathlib import Path

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from svcops.v1.ensure_pb2 import EnsureServiceRequest
from svcops.v1.readiness_pb2 import ReadinessState, WatchReadinessRequest
from svcops.v1.result_pb2 import Outcome
from svcops.v1.service_ops_pb2_grpc import ServiceOpsStub
from svcops.v1.service_pb2 import ServiceDefinition, ServicePort, ServiceSpec

NAMESPACE = "default"
NAME = "python-example"
# Tells gRPC which failed calls to repeat, and how often.
SERVICE_CONFIG: Path = Path(__file__).resolve().parents[2] / "proto/svcops/v1/service_config.json"


def reason_of(error: grpc.RpcError) -> str | None:
    """The stable reason, or None for an error that did not come from svcops, such as a refused connection."""
    status = rpc_status.from_call(error) if isinstance(error, grpc.Call) else None
    if status is None:
        return None
    for detail in status.details:
        info = ErrorInfo()
        if detail.Unpack(info):
            return str(info.reason)
    return None


def ensure(client: ServiceOpsStub, app: str) -> str:
    spec = ServiceSpec(selector={"app": NAME}, ports=[ServicePort(port=80, target_port=8080)])
    request = EnsureServiceRequest(namespace=NAMESPACE, app=app, service=ServiceDefinition(name=NAME, spec=spec))
    return Outcome.Name(client.EnsureService(request, timeout=30).result.outcome)


def wait(client: ServiceOpsStub) -> None:
    request = WatchReadinessRequest(namespace=NAMESPACE, name=NAME, timeout=Duration(seconds=30))
    # A retry starts the request's timeout anew, so only a deadline bounds the wait. The server answers just before it.
    for update in client.WatchReadiness(request, timeout=35):
        readiness = update.readiness
        print(ReadinessState.Name(readiness.state))
        for blocker in readiness.blockers:
            print(f"  {blocker.reason}: {blocker.message}")
        if readiness.state == ReadinessState.READINESS_STATE_READY:
            for address in readiness.service.addresses:
                print(f"  {address.address}")


def main(address: str) -> None:
    options: list[tuple[str, str]] = [("grpc.service_config", SERVICE_CONFIG.read_text())]
    with grpc.insecure_channel(address, options) as channel:
        client = ServiceOpsStub(channel)
        print(ensure(client, NAME))
        wait(client)
        try:
            ensure(client, "another-app")
        except grpc.RpcError as error:
            reason = reason_of(error)
            if reason != "NOT_OWNED":
                raise
            print(f"Another app was refused: {reason}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")
