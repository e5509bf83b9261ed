module example.com/svcops-client

go 1.22

require (
	google.golang.org/grpc v1.64.1
	google.golang.org/protobuf v1.36.5
)
