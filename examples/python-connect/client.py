"""Ensures a Service, shows the wait's progress, and reads an error's reason, with Connect's client and JSON.

Usage: python client.py [HOST:PORT]
"""

import sys
from typing import Literal

from connectrpc.codec import proto_json_codec
from connectrpc.errors import ConnectError
from protobuf import Oneof
from protobuf.wkt import Duration

from gen.error_info_pb import ErrorInfo
from gen.svcops.v1.ensure_pb import EnsureServiceRequest
from gen.svcops.v1.readiness_pb import ReadinessState, WatchReadinessRequest
from gen.svcops.v1.service_ops_connect import ServiceOpsClientSync
from gen.svcops.v1.service_pb import ServiceDefinition, ServicePort, ServiceSpec

NAMESPACE: str = "default"
NAME: str = "python-connect-example"


def reason_of(error: ConnectError) -> str | None:
    """The stable reason, or None for an error that did not come from svcops, such as a refused connection."""
    infos = (detail.value(ErrorInfo) for detail in error.details)
    return next((info.reason for info in infos if info is not None), None)


def ensure(client: ServiceOpsClientSync, app: str) -> str:
    port = ServicePort(port=80, target=Oneof[Literal["target_port"], int]("target_port", 8080))
    service = ServiceDefinition(name=NAME, spec=ServiceSpec(selector={"app": NAME}, ports=[port]))
    source = Oneof[Literal["service"], ServiceDefinition]("service", service)
    request = EnsureServiceRequest(namespace=NAMESPACE, app=app, source=source)
    result = client.ensure_service(request, timeout_ms=30_000).result
    assert result is not None
    return result.outcome.name


def wait(client: ServiceOpsClientSync) -> None:
    request = WatchReadinessRequest(namespace=NAMESPACE, name=NAME, timeout=Duration(seconds=30))
    for update in client.watch_readiness(request, timeout_ms=35_000):
        readiness = update.readiness
        assert readiness is not None
        print(readiness.state.name)
        for blocker in readiness.blockers:
            print(f"  {blocker.reason}: {blocker.message}")
        if readiness.state == ReadinessState.READY and readiness.service is not None:
            for address in readiness.service.addresses:
                print(f"  {address.address}")


def main(address: str) -> None:
    with ServiceOpsClientSync(f"http://{address}", codec=proto_json_codec()) as client:
        print(ensure(client, NAME))
        wait(client)
        try:
            ensure(client, "another-app")
        except ConnectError as error:
            reason = reason_of(error)
            if reason != "NOT_OWNED":
                raise
            print(f"Another app was refused: {reason}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")
