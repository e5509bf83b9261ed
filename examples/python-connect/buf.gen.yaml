version: v2
clean: true
inputs:
  - directory: ../../proto
  # google.rpc.ErrorInfo, which holds an error's reason.
  - directory: ../typescript/proto
plugins:
  - local: protoc-gen-py
    out: gen
  - local: protoc-gen-connectrpc
    out: gen
