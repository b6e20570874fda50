package socket

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const unacknowledgedTimeout = 30 * time.Second

// tuneSocket does without an option that a sandboxed kernel lacks.
func tuneSocket(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	// A connection is accepted once its request has come, so that the accepting goroutine finds it.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
	// Without this, pings to a peer that has vanished are sent again for a quarter of an hour.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(unacknowledgedTimeout.Milliseconds()))
}

// A call on a non-blocking socket never sleeps, so these two do not tell the scheduler of it.
// Telling it wakes other threads to take over, which adds a tenth to the cost of a fan-out.

func readNow(fd uintptr, into []byte) (int, error) { return rawCall(syscall.SYS_READ, fd, into) }

func writeNow(fd uintptr, data []byte) (int, error) { return rawCall(syscall.SYS_WRITE, fd, data) }

func rawCall(trap, fd uintptr, buffer []byte) (int, error) {
	n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
