/* What the kernel allows: one TCP socket with no protocol on it, read in a spin. */
#include "contestant.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

static int listener, line;

static size_t open_endpoint(const char *transport, const char *host, void *address)
{
	struct sockaddr_in local = { .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(host) };
	socklen_t len = sizeof local;
	(void)transport;
	listener = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(listener, (struct sockaddr *)&local, len) || listen(listener, 1) ||
	    getsockname(listener, address, &len))
		FAIL("cannot listen: %m");
	return len;
}

static void meet(const void *address)
{
	int on = 1;
	line = leads ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
	if ((leads && connect(line, address, sizeof(struct sockaddr_in))) ||
	    setsockopt(line, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on))
		FAIL("cannot connect: %m");
}

static void move(bool out, char *bytes, size_t len)
{
	while (len) {
		ssize_t moved = out ? send(line, bytes, len, MSG_DONTWAIT) :
				      recv(line, bytes, len, MSG_DONTWAIT);
		if (moved > 0)
			bytes += moved, len -= moved;
		else if (!moved || errno != EAGAIN)
			FAIL("the connection ended");
	}
}

/* A ping-pong is a stream with a window of one. */
static uint64_t obey(const struct order *order)
{
	static char *memory, ready[8];
	if (!memory)
		memory = allocate(order->size * order->window);
	move(!leads, ready, sizeof ready);
	uint64_t start = nanoseconds();
	for (uint64_t first = 0; first < order->count; first += order->window) {
		for (size_t i = 0; i < order->window; i++)
			move(leads, memory + i * order->size, order->size);
		move(!leads, ready, sizeof ready);
	}
	return nanoseconds() - start;
}
