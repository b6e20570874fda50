//go:build linux

// Expose forwards a free port on the host's 127.0.0.1 to the node's.
//
//	expose HOST_NETWORK_NAMESPACE PORT_FILE [NODE_PORT]
//
// It writes the port that it got to PORT_FILE. NODE_PORT defaults to the same number.
package main

import (
	"io"
	"log"
	"net"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

func main() {
	listener, err := listenIn(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	if err := os.WriteFile(os.Args[2], []byte(port), 0o644); err != nil {
		log.Fatal(err)
	}
	if len(os.Args) > 3 {
		port = os.Args[3]
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go forward(client, "127.0.0.1:"+port)
	}
}

// listenIn leaves the calling goroutine, and no other, in the namespace.
func listenIn(namespace string) (net.Listener, error) {
	file, err := os.Open(namespace)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	runtime.LockOSThread()
	if err := unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	return net.Listen("tcp4", "127.0.0.1:0")
}

func forward(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp4", address)
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}
