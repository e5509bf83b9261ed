// Stands in front of svcops and fails every other call with UNAVAILABLE, so that only a client that retries gets through.
// It refuses a call with no deadline, as nothing would bound its retries.
// It prints its own address, then a line for each call that it fails.
//
// Usage: node flaky-proxy.mjs HOST:PORT

import http2 from "node:http2";

let calls = 0;

const INVALID_ARGUMENT = "3";
const UNAVAILABLE = "14";

function fail(call, headers, code, message) {
  console.log(`failed ${headers[":path"]}`);
  call.resume();
  // gRPC repeats a call only if the status comes alone, with no headers or message before it.
  const status = { ":status": 200, "content-type": "application/grpc", "grpc-status": code, "grpc-message": message };
  call.respond(status, { endStream: true });
}

function forward(call, headers) {
  // A connection for each call, as svcops closes one that stays silent.
  const upstream = http2.connect(`http://${process.argv[2] ?? "127.0.0.1:50051"}`);
  const forwarded = upstream.request(headers);
  forwarded.on("close", () => upstream.close());
  let trailers = {};
  forwarded.on("trailers", (received) => (trailers = received));
  forwarded.on("response", (response) => {
    if ("grpc-status" in response) {
      call.respond(response, { endStream: true });
      return;
    }
    call.respond(response, { waitForTrailers: true });
    call.on("wantTrailers", () => call.sendTrailers(trailers));
    forwarded.pipe(call);
  });
  call.on("close", () => forwarded.close());
  call.pipe(forwarded);
}

const server = http2.createServer();
server.on("stream", (call, headers) => {
  call.on("error", (error) => console.error(`flaky-proxy: ${error.message}`));
  calls += 1;
  if (!("grpc-timeout" in headers)) {
    fail(call, headers, INVALID_ARGUMENT, "the flaky proxy wants a deadline on every call");
  } else if (calls % 2 === 1) {
    fail(call, headers, UNAVAILABLE, "failed by the flaky proxy");
  } else {
    forward(call, headers);
  }
});
server.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
