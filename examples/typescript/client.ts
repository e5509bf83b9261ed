// Ensures a Service, shows the wait's progress, and reads an error's reason.
//
// Usage: npm start -- [--json] [HOST:PORT]

import { parseArgs } from "node:util";

import { type CallOptions, type Client, ConnectError, createClient, type Transport } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport } from "@connectrpc/connect-node";

import { ErrorInfoSchema } from "./gen/error_info_pb.js";
import { ReadinessState } from "./gen/svcops/v1/readiness_pb.js";
import { Outcome } from "./gen/svcops/v1/result_pb.js";
import { ServiceOps } from "./gen/svcops/v1/service_ops_pb.js";
import { withRetries } from "./retry.js";

const namespace = "default";
const { values, positionals } = parseArgs({ options: { json: { type: "boolean" } }, allowPositionals: true });
const name: string = values.json ? "typescript-json-example" : "typescript-example";

/** The stable reason, or undefined for an error that did not come from svcops, such as a refused connection. */
function reasonOf(error: unknown): string | undefined {
  return ConnectError.from(error).findDetails(ErrorInfoSchema)[0]?.reason;
}

async function ensure(client: Client<typeof ServiceOps>, app: string, options: CallOptions): Promise<string> {
  const spec = { selector: { app: name }, ports: [{ port: 80 }] };
  const source = { case: "service", value: { name, spec } } as const;
  const { result } = await client.ensureService({ namespace, app, source }, options);
  return Outcome[result?.outcome ?? Outcome.UNSPECIFIED];
}

async function wait(client: Client<typeof ServiceOps>, options: CallOptions): Promise<void> {
  for await (const { readiness } of client.watchReadiness({ namespace, name, timeout: { seconds: 30n } }, options)) {
    console.log(ReadinessState[readiness?.state ?? ReadinessState.UNSPECIFIED]);
    for (const blocker of readiness?.blockers ?? []) {
      console.log(`  ${blocker.reason}: ${blocker.message}`);
    }
    if (readiness?.state === ReadinessState.READY) {
      for (const { address } of readiness.service?.addresses ?? []) {
        console.log(`  ${address}`);
      }
    }
  }
}

const baseUrl: string = `http://${positionals[0] ?? "127.0.0.1:50051"}`;
const transport: Transport = values.json
  ? createConnectTransport({ baseUrl, httpVersion: "1.1", useBinaryFormat: false })
  : createGrpcTransport({ baseUrl });
const client = createClient(ServiceOps, transport);
console.log(await withRetries(30_000, (options) => ensure(client, name, options)));
// A retry starts the request's timeout anew, so only a deadline bounds the wait. The server answers just before it.
await withRetries(35_000, (options) => wait(client, options));
try {
  await withRetries(30_000, (options) => ensure(client, "another-app", options));
} catch (error: unknown) {
  if (reasonOf(error) !== "NOT_OWNED") {
    throw error;
  }
  console.log(`Another app was refused: ${reasonOf(error)}`);
}
