// Package nowait reads and writes sockets that are in non-blocking mode.
//
// Such a call never sleeps, so the scheduler need not be told of it. Telling it has other threads
// woken to take over, which adds a tenth to the cost of a fan-out.
package nowait

import (
	"syscall"
	"unsafe"
)

// Read is read(2).
func Read(fd uintptr, into []byte) (int, error) { return call(syscall.SYS_READ, fd, into) }

// Write is write(2).
func Write(fd uintptr, data []byte) (int, error) { return call(syscall.SYS_WRITE, fd, data) }

func call(trap, fd uintptr, buffer []byte) (int, error) {
	n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)))
	if errno != 0 {
		return -1, errno
	}
	return int(n), nil
}
