package nowait

import "syscall"

// Read is read(2). macOS takes system calls only through its C library.
func Read(fd uintptr, into []byte) (int, error) { return syscall.Read(int(fd), into) }

// Write is write(2).
func Write(fd uintptr, data []byte) (int, error) { return syscall.Write(int(fd), data) }
