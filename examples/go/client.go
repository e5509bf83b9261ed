// Ensures a Service, shows the wait's progress, and reads an error's reason.
//
// Usage: go run . [HOST:PORT]
package main

//go:generate buf generate
//go:generate cp ../../proto/svcops/v1/service_config.json gen/

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	svcopsv1 "example.com/svcops-client/gen/svcops/v1"
)

const (
	namespace = "default"
	name      = "go-example"
)

// serviceConfig tells gRPC which failed calls to repeat, and how often.
//
//go:embed gen/service_config.json
var serviceConfig string

// reasonOf returns the stable reason, or "" for an error that did not come from svcops, such as a refused connection.
func reasonOf(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}

func ensure(ctx context.Context, client svcopsv1.ServiceOpsClient, app string) (svcopsv1.Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()

	port := &svcopsv1.ServicePort{Port: 80, Target: &svcopsv1.ServicePort_TargetPort{TargetPort: 8080}}
	spec := &svcopsv1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []*svcopsv1.ServicePort{port}}
	response, err := client.EnsureService(ctx, &svcopsv1.EnsureServiceRequest{
		Namespace: namespace,
		App:       app,
		Source:    &svcopsv1.EnsureServiceRequest_Service{Service: &svcopsv1.ServiceDefinition{Name: name, Spec: spec}},
	})
	return response.GetResult().GetOutcome(), err
}

func wait(ctx context.Context, client svcopsv1.ServiceOpsClient) error {
	// A retry starts the request's timeout anew, so only a deadline bounds the wait. The server answers just before it.
	ctx, cancel := context.WithTimeout(ctx, 35*time.Second)
	defer cancel()

	request := &svcopsv1.WatchReadinessRequest{Namespace: namespace, Name: name, Timeout: durationpb.New(30 * time.Second)}
	updates, err := client.WatchReadiness(ctx, request)
	if err != nil {
		return err
	}
	for {
		update, err := updates.Recv()
		if errors.Is(err, io.EOF) {
			// The stream ends without an error only when the Service is ready.
			return nil
		}
		if err != nil {
			return err
		}
		show(update.GetReadiness())
	}
}

func show(readiness *svcopsv1.Readiness) {
	fmt.Println(readiness.GetState())
	for _, blocker := range readiness.GetBlockers() {
		fmt.Printf("  %s: %s\n", blocker.GetReason(), blocker.GetMessage())
	}
	if readiness.GetState() == svcopsv1.ReadinessState_READINESS_STATE_READY {
		for _, address := range readiness.GetService().GetAddresses() {
			fmt.Printf("  %s\n", address.GetAddress())
		}
	}
}

func run(ctx context.Context, address string) error {
	connection, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(serviceConfig),
	)
	if err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	defer connection.Close()
	client := svcopsv1.NewServiceOpsClient(connection)

	outcome, err := ensure(ctx, client, name)
	if err != nil {
		return fmt.Errorf("ensure: %w", err)
	}
	fmt.Println(outcome)

	if err := wait(ctx, client); err != nil {
		return fmt.Errorf("wait: %w", err)
	}

	_, err = ensure(ctx, client, "another-app")
	if reasonOf(err) == "NOT_OWNED" {
		fmt.Println("Another app was refused:", reasonOf(err))
		return nil
	}
	return err
}

func main() {
	address := "127.0.0.1:50051"
	if len(os.Args) > 1 {
		address = os.Args[1]
	}
	if err := run(context.Background(), address); err != nil {
		log.Fatal(err)
	}
}
