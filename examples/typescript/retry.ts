// Connect does not read gRPC service configs, so this applies the retry policy in svcops' own.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Code, ConnectError } from "@connectrpc/connect";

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

/** Makes a call, and repeats it for as long as the policy allows. Every svcops call is safe to repeat. */
export async function withRetries<T>(call: () => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await call();
    } catch (error: unknown) {
      if (attempt >= policy.maxAttempts || !isRetryable(error)) {
        throw error;
      }
      await sleep(backoffMs(attempt));
    }
  }
}
