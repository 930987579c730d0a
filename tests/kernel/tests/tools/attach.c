// Usage: attach OBJECT COMMAND
//
// Attaches the program `probe` with the system's libbpf, runs the command, and prints the map `seen`.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	long seen[8];
	int key = 0;
	struct bpf_object *object = bpf_object__open(argv[1]);

	if (!object || bpf_object__load(object) ||
	    !bpf_program__attach(bpf_object__find_program_by_name(object, "probe")))
		return 1;
	if (!fork())
		return execv(argv[2], argv + 2);
	wait(NULL);
	if (bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object, "seen"), &key, seen))
		return 1;
	printf("%s", libbpf_version_string());
	for (int index = 0; index < 8; index++)
		printf(" %ld", seen[index]);
	return 0;
}
