"""A preview environment for a pull request, with nothing but JSON over HTTP and the standard library.

Usage: python preview.py up|down NAMESPACE NAME

The pipeline has deployed Pods with the label preview=NAME that listen on port 8080, and perhaps an Ingress for the Service
NAME. `up` prints a URL once the preview answers, or says why it does not.

SVCOPS_URL names a server that has --allow-reach. SVCOPS_CACERT and SVCOPS_TOKEN_FILE are for one that is deployed.
"""

import json
import os
import pathlib
import ssl
import sys
import time
import urllib.error
import urllib.request
from typing import Any

Message = dict[str, Any]

ATTEMPTS: int = 5
DEADLINE_SECONDS: int = 310


class CallError(Exception):
    """svcops' message, which is written for people."""


def call(rpc: str, message: Message) -> Message:
    """Every call is safe to repeat, so this tries again if a replica is busy or shutting down."""
    url = f"{os.environ.get('SVCOPS_URL', 'http://127.0.0.1:50051')}/svcops.v1.ServiceOps/{rpc}"
    headers = {"Content-Type": "application/json"}
    if token_file := os.environ.get("SVCOPS_TOKEN_FILE"):
        headers["Authorization"] = f"Bearer {pathlib.Path(token_file).read_text().strip()}"
    tls = ssl.create_default_context(cafile=os.environ.get("SVCOPS_CACERT"))
    deadline = time.monotonic() + DEADLINE_SECONDS
    for _ in range(ATTEMPTS):
        headers["Connect-Timeout-Ms"] = str(max(int((deadline - time.monotonic()) * 1000), 1))
        request = urllib.request.Request(url, json.dumps(message).encode(), headers)
        try:
            with urllib.request.urlopen(request, timeout=DEADLINE_SECONDS, context=tls) as response:
                answer: Message = json.load(response)
                return answer
        except urllib.error.HTTPError as failure:
            error: Message = json.load(failure)
            if error["code"] not in ("unavailable", "aborted"):
                break
            time.sleep(int(failure.headers.get("Retry-After", 1)))
    raise CallError(error["message"])


def up(namespace: str, name: str) -> str:
    spec = {"selector": {"preview": name}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]}
    call("EnsureService", {"namespace": namespace, "app": name, "service": {"name": name, "spec": spec}})

    policy = {"failFast": "60s", "reach": {}, "routes": True}
    request = {"namespace": namespace, "name": name, "timeout": "300s", "policy": policy}
    readiness: Message = call("AwaitReady", request)["readiness"]
    for warning in readiness.get("warnings", []):
        print(f"warning: {warning['message']}", file=sys.stderr)
    own = [address for address in readiness["service"]["addresses"] if address.get("preferred")]
    url: str = next(way["url"] for way in readiness.get("routes", []) + own if "url" in way)
    return url


def down(namespace: str, name: str) -> None:
    call("DeleteAppServices", {"namespace": namespace, "app": name})


def main() -> None:
    try:
        match sys.argv[1:]:
            case ["up", namespace, name]:
                print(up(namespace, name))
            case ["down", namespace, name]:
                down(namespace, name)
            case _:
                sys.exit(__doc__)
    except (CallError, OSError) as error:
        sys.exit(f"preview: {error}")


if __name__ == "__main__":
    main()
