version: v2
clean: true
inputs:
  - directory: ../../proto
# The protos' own go_package is a placeholder. This replaces it with the gen folder of the module in go.mod.
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/svcops-client/gen
plugins:
  - local: protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
