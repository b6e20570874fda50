package socket

import "golang.org/x/sys/unix"

func tuneSocket(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
}

func readNow(fd uintptr, into []byte) (int, error) { return unix.Read(int(fd), into) }

func writeNow(fd uintptr, data []byte) (int, error) { return unix.Write(int(fd), data) }
