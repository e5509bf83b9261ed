// Connect does not read gRPC service configs, so this applies the retry policy in svcops' own.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { type CallOptions, Code, ConnectError } from "@connectrpc/connect";

interface RetryPolicy {
  maxAttempts: number;
  /** In seconds, such as "0.25s". So is maxBackoff. */
  initialBackoff: string;
  maxBackoff: string;
  backoffMultiplier: number;
  retryableStatusCodes: string[];
}

interface ServiceConfig {
  /** One entry covers every method. */
  methodConfig: [{ retryPolicy: RetryPolicy }];
}

// The path starts from dist/, where this file runs.
const configFile = new URL("../../../proto/svcops/v1/service_config.json", import.meta.url);
const config: ServiceConfig = JSON.parse(readFileSync(configFile, "utf8"));
const policy: RetryPolicy = config.methodConfig[0].retryPolicy;

function isRetryable(error: unknown): boolean {
  // Connect writes DeadlineExceeded where gRPC writes DEADLINE_EXCEEDED.
  const code = Code[ConnectError.from(error).code].replace(/\B[A-Z]/g, "_$&").toUpperCase();
  return policy.retryableStatusCodes.includes(code);
}

function backoffMs(failures: number): number {
  const grown = parseFloat(policy.initialBackoff) * policy.backoffMultiplier ** (failures - 1);
  // Without jitter, clients that failed together would all come back together.
  const jitter = 0.8 + 0.4 * Math.random();
  return Math.min(grown, parseFloat(policy.maxBackoff)) * jitter * 1000;
}

/** A server that is overloaded says when to come back. */
function pauseMs(error: unknown, failures: number): number {
  const pushback = ConnectError.from(error).metadata.get("grpc-retry-pushback-ms");
  return pushback === null ? backoffMs(failures) : Number(pushback);
}

/** Makes a call, and repeats it as the policy allows, all within one deadline. Every svcops call is safe to repeat. */
export async function withRetries<T>(timeoutMs: number, call: (options: CallOptions) => Promise<T>): Promise<T> {
  const deadline = Date.now() + timeoutMs;
  for (let attempt = 1; ; attempt++) {
    try {
      // To Connect, zero means no deadline.
      return await call({ timeoutMs: Math.max(deadline - Date.now(), 1) });
    } catch (error: unknown) {
      const pause = pauseMs(error, attempt);
      if (attempt >= policy.maxAttempts || !isRetryable(error) || Date.now() + pause >= deadline) {
        throw error;
      }
      await sleep(pause);
    }
  }
}
