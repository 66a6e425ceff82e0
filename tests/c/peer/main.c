/* Usage: peer PROVIDER HOST [PORT]. Takes commands on standard input until that ends. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "peer.h"

/* Empty polls in a row before a nap. Tests run more processes than there are cores. */
#define SPINS 16
/* Naps grow by this much, so that a peer with nothing to do costs an emulated guest little. */
#define NAP_STEP_NS 100000
#define MAX_NAP_STEPS 50

static bool paused;

static void obey(const char *command)
{
	if (is_verb(command, "peer"))
		insert_peer(command);
	else if (is_verb(command, "grant"))
		grant(command);
	else if (is_verb(command, "inspect"))
		inspect(command);
	else if (is_verb(command, "crowd"))
		crowd(command);
	else if (is_verb(command, "rush"))
		rush(command);
	else if (is_verb(command, "pause") || is_verb(command, "resume"))
		paused = is_verb(command, "pause");
	else if (is_verb(command, "sync"))
		printf("done id=%" PRIu64 "\n", number(command, "id"));
	else
		submit(strdup(command));
}

/* Obeys the whole lines that have come, or come within the time-out. Says whether any did. */
static bool take_commands(const struct timespec *timeout)
{
	static char input[1 << 20];
	static size_t filled;
	struct pollfd readable = { .fd = STDIN_FILENO, .events = POLLIN };
	char *line = input, *end;
	ssize_t len;

	if (ppoll(&readable, 1, timeout, NULL) < 1)
		return false;
	len = read(STDIN_FILENO, input + filled, sizeof(input) - filled);
	if (len <= 0)
		_exit(0); /* Without closing: libfabric can crash there after large transfers. */
	filled += len;
	for (; (end = memchr(line, '\n', input + filled - line)); line = end + 1) {
		*end = 0;
		obey(line);
	}
	filled -= line - input;
	memmove(input, line, filled);
	return true;
}

int main(int argc, char **argv)
{
	/* A benchmark must not charge libfabric for our long naps. */
	unsigned nap_steps = getenv("RXM_SHORT_NAPS") ? 1 : MAX_NAP_STEPS;
	unsigned idle = 0;

	if (argc != 3 && argc != 4)
		die("usage: peer PROVIDER HOST [PORT]");
	open_fabric(argv[1], argv[2], argc == 4 ? argv[3] : "0");
	for (;;) {
		struct timespec nap = { .tv_nsec = idle > SPINS ? (idle - SPINS) * NAP_STEP_NS : 0 };
		bool busy;

		fflush(stdout);
		busy = take_commands(paused ? NULL : &nap);
		busy |= post_waiting();
		busy |= !paused && report_completions();
		idle = busy ? 0 : idle + (idle < SPINS + nap_steps);
	}
}
