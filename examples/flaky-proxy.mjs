// Stands in front of svcops and fails every other call with UNAVAILABLE, so that only a client that retries gets through.
// It prints its own address, then a line for each call that it fails.
//
// Usage: node flaky-proxy.mjs HOST:PORT

import http2 from "node:http2";

let calls = 0;

function fail(call, headers) {
  console.log(`failed ${headers[":path"]}`);
  call.resume();
  // gRPC repeats a call only if the status comes alone, with no headers or message before it.
  const unavailable = { ":status": 200, "content-type": "application/grpc", "grpc-status": "14" };
  call.respond({ ...unavailable, "grpc-message": "failed by the flaky proxy" }, { endStream: true });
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
  if (calls % 2 === 1) {
    fail(call, headers);
  } else {
    forward(call, headers);
  }
});
server.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
