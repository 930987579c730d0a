/* The agent of the s390x guest, for which no Rust target is assumed. It knows the messages BPF and
 * CLOSE of src/protocol.rs. If it exits, the kernel panics and QEMU ends. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BPF, CLOSE };
enum { MESSAGE_SIZE = 16 << 20, LOG_SIZE = 16 << 20 };

static int port = -1;
static uint64_t message[(MESSAGE_SIZE + LOG_SIZE) / 8];

/* A driver fails to load before those that it needs, so each pass tries them all. */
static void open_port(void)
{
	mkdir("/dev", 0755);
	if (mount("none", "/dev", "devtmpfs", 0, NULL))
		err(1, "mount");
	while ((port = open("/dev/vport0p1", O_RDWR)) < 0) {
		for (int index = 0;; index++) {
			char path[32];
			snprintf(path, sizeof path, "/modules/%d", index);
			int module = open(path, O_RDONLY);
			if (module < 0)
				break;
			syscall(SYS_finit_module, module, "", 0);
			close(module);
		}
		usleep(10000);
	}
}

static void receive(void *bytes, size_t size)
{
	for (ssize_t count; size; bytes = (char *)bytes + count, size -= count)
		if ((count = read(port, bytes, size)) <= 0)
			err(1, "read");
}

static void send_bytes(const void *bytes, size_t size)
{
	for (ssize_t count; size; bytes = (const char *)bytes + count, size -= count)
		if ((count = write(port, bytes, size)) < 0)
			err(1, "write");
}

static void call_bpf(size_t size)
{
	uint64_t command = message[0], attributes_size = message[1], returned = message[2];
	uint64_t pointer_count = message[3], *pointers = &message[4];
	uint64_t *block = pointers + pointer_count;
	char *log = (char *)message + size;

	for (uint64_t index = 0; index < pointer_count; index++)
		block[pointers[index] / 8] += (uintptr_t)block;
	*log = 0;
	long result = syscall(SYS_bpf, command, block, attributes_size);
	int64_t header[2] = { 0, result < 0 ? -errno : result };

	header[0] = sizeof header[1] + returned + strlen(log);
	send_bytes(header, sizeof header);
	send_bytes(block, returned);
	send_bytes(log, strlen(log));
}

int main(void)
{
	uint64_t header[2] = { 0 };

	open_port();
	send_bytes(header, sizeof header[0]);
	for (;;) {
		receive(header, sizeof header);
		if (header[1] > MESSAGE_SIZE)
			errx(1, "the message is too long");
		receive(message, header[1]);
		if (header[0] == BPF)
			call_bpf(header[1]);
		else if (header[0] == CLOSE)
			close(message[0]);
		else
			errx(1, "the message is of an unknown kind");
	}
}
