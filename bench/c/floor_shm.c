/* What the machine allows between two cores: one cache line that is bounced, and memcpy. */
#include "contestant.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>

static int own;
static _Atomic uint64_t *line;

static size_t open_endpoint(const char *transport, const char *host, void *address)
{
	(void)transport, (void)host;
	own = memfd_create("floor", 0);
	if (own < 0 || ftruncate(own, 4096))
		FAIL("cannot make a shared page: %m");
	return sprintf(address, "/proc/%d/fd/%d", getpid(), own) + 1;
}

static void meet(const void *address)
{
	int page = leads ? own : open(address, O_RDWR);
	line = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, page, 0);
	if (line == MAP_FAILED)
		FAIL("cannot map the shared page: %m");
}

/* The line counts up, and each side adds one in its turn. */
static void bounce(uint64_t count)
{
	static uint64_t turns;
	for (uint64_t end = turns + count; turns < end; turns++) {
		uint64_t mine = 2 * turns + !leads;
		while (atomic_load_explicit(line, memory_order_acquire) != mine)
			;
		atomic_store_explicit(line, mine + 1, memory_order_release);
	}
}

static uint64_t copy(const struct order *order)
{
	static char *from, *to;
	if (!from) {
		from = allocate(order->size * order->window);
		to = allocate(order->size * order->window);
	}
	uint64_t start = nanoseconds();
	for (uint64_t number = 0; number < order->count; number++) {
		size_t at = number % order->window * order->size;
		memcpy(to + at, from + at, order->size);
		__asm__ volatile("" : : "r"(to) : "memory");
	}
	return nanoseconds() - start;
}

static uint64_t obey(const struct order *order)
{
	if (!is(order, "latency"))
		return leads ? copy(order) : 0;
	/* The leader's second turn comes only once the other side is running. */
	bounce(2);
	uint64_t start = nanoseconds();
	bounce(order->count);
	return nanoseconds() - start;
}
