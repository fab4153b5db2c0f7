// Command standin is every container of the whole cluster but Mooring's:
//
//	standin idle [ANYTHING...]
//	standin reach ADDRESS...
//	standin write DEVICE
//	standin driver CLOUD-ADDRESS --endpoint=unix://SOCKET
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const writeInterval = 20 * time.Millisecond

func main() {
	// A container's first process gets no signal that it has not asked for.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	switch args := os.Args[1:]; {
	case len(args) >= 1 && args[0] == "idle":
	case len(args) >= 1 && args[0] == "reach":
		reach(args[1:])
		return
	case len(args) == 2 && args[0] == "write":
		go func() { log.Fatal(write(args[1])) }()
	case len(args) == 3 && args[0] == "driver":
		go func() { log.Fatal(relay(strings.TrimPrefix(args[2], "--endpoint=unix://"), args[1])) }()
	default:
		log.Fatalf("unknown arguments %q", args)
	}
	<-stop
}

func reach(addresses []string) {
	for _, address := range addresses {
		connection, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
		if err != nil {
			log.Fatal(err)
		}
		_ = connection.Close()
	}
}

func write(path string) error {
	device, err := new(net.Dialer).DialContext(context.Background(), "unixgram", path)
	for ; err == nil; time.Sleep(writeInterval) {
		_, err = device.Write([]byte("block"))
	}
	return err
}

// relay passes CSI calls to the test over the machine's network, so a machine that is cut off cannot reach the cloud either.
func relay(socket, cloud string) error {
	// The folder outlives the container.
	if err := os.Remove(socket); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
	if err != nil {
		return err
	}
	for {
		caller, err := listener.Accept()
		if err != nil {
			return err
		}
		go connect(caller, cloud)
	}
}

func connect(caller net.Conn, address string) {
	defer func() { _ = caller.Close() }()
	cloud, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
	if err != nil {
		log.Print(err)
		return
	}
	go func() {
		_, _ = io.Copy(cloud, caller)
		_ = cloud.Close()
	}()
	_, _ = io.Copy(caller, cloud)
}
