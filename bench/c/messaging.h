/* The tests, written once for every tagged-messaging library. They match ../src/tests.rs step
 * for step. The file that includes this defines the five functions below. */
#include "contestant.h"

#include <valgrind/callgrind.h>

enum { DATA = 1, READY = 2, NEVER_SENT = 1 << 20, PACE_MICROSECONDS = 10000 };

struct operation {
	/* First, because libfabric may use 64 bytes at an operation's context. */
	void *scratch[8];
	char *bytes;
	size_t len;
	void *registration;
	bool done;
};

static void *register_memory(void *bytes, size_t len);
static inline void post_receive(struct operation *receive, uint64_t tag);
/* Done once the bytes may be reused. */
static inline void post_send(struct operation *send, uint64_t tag);
/* Has no completion: the bytes may be reused when it returns. */
static inline void inject(uint64_t tag, const void *bytes, size_t len);
/* Sets `done` in the operations that have finished. */
static inline void progress(void);

static struct operation *sends, *receives, *ready;

static struct operation *operations(size_t count, size_t len)
{
	size_t stride = (len + 63) & ~(size_t)63;
	struct operation *all = calloc(count, sizeof *all);
	char *memory = allocate(count * stride);
	void *registration = register_memory(memory, count * stride);
	for (size_t i = 0; i < count; i++)
		all[i] = (struct operation){
			.bytes = memory + i * stride, .len = len, .registration = registration
		};
	return all;
}

/* Registrations are never released, since only the counted rows on verbs make any. */
static void discard(struct operation *all)
{
	if (all)
		free(all->bytes);
	free(all);
}

static inline void await(struct operation *operation)
{
	while (!operation->done)
		progress();
	operation->done = false;
}

/* A message carries its number in its first and last eight bytes. */
static inline void stamp(struct operation *send, uint64_t number)
{
	memcpy(send->bytes, &number, 8);
	memcpy(send->bytes + send->len - 8, &number, 8);
}

static inline void check(const struct operation *receive, uint64_t number)
{
	if (memcmp(receive->bytes, &number, 8) ||
	    memcmp(receive->bytes + receive->len - 8, &number, 8))
		FAIL("message %" PRIu64 " has the wrong bytes", number);
}

static void say_ready(void)
{
	inject(READY, "ready...", 8);
}

static void hear_ready(void)
{
	post_receive(ready, READY);
	await(ready);
}

static void ping_pong(uint64_t count)
{
	for (uint64_t number = 0; number < count; number++) {
		stamp(sends, number);
		if (leads)
			inject(DATA, sends->bytes, sends->len);
		post_receive(receives, DATA);
		await(receives);
		check(receives, number);
		if (!leads)
			inject(DATA, sends->bytes, sends->len);
	}
}

/* The same by sends, which take any size. The follower of `paced` plays it too. */
static void exchange(uint64_t count)
{
	for (uint64_t number = 0; number < count; number++) {
		if (leads)
			stamp(sends, number), post_send(sends, DATA);
		post_receive(receives, DATA);
		if (leads || number)
			await(sends);
		await(receives);
		check(receives, number);
		if (!leads)
			stamp(sends, number), post_send(sends, DATA);
	}
	if (!leads)
		await(sends);
}

static void stream(const struct order *order, bool injects)
{
	for (uint64_t first = 0; first < order->count; first += order->window) {
		for (size_t i = 0; i < order->window; i++) {
			stamp(&sends[i], first + i);
			if (injects)
				inject(DATA, sends[i].bytes, sends[i].len);
			else
				post_send(&sends[i], DATA);
		}
		for (size_t i = 0; i < order->window && !injects; i++)
			await(&sends[i]);
		hear_ready();
	}
}

static void drain(const struct order *order)
{
	for (size_t i = 0; i < order->window; i++)
		post_receive(&receives[i], DATA);
	say_ready();
	for (uint64_t first = 0; first < order->count; first += order->window) {
		for (size_t i = 0; i < order->window; i++) {
			await(&receives[i]);
			check(&receives[i], first + i);
			if (first + order->window < order->count)
				post_receive(&receives[i], DATA);
		}
		say_ready();
	}
}

/* callgrind counts what happens inside the two `counted_` functions since the last `steps`.
 * The idle polls take the work that is due by the clock, which would otherwise fall in every step. */
__attribute__((noipa)) void counted_posts(void)
{
	post_receive(receives, DATA);
	post_send(sends, DATA);
}

__attribute__((noipa)) void counted_poll(void)
{
	await(sends);
	await(receives);
}

__attribute__((noipa)) void steps(uint64_t count, unsigned pause)
{
	for (uint64_t number = 0; number < count; number++) {
		stamp(sends, number);
		for (int idle = 0; idle < 3; idle++)
			progress();
		counted_posts();
		usleep(pause);
		counted_poll();
		check(receives, number);
	}
}

__attribute__((noipa)) void counted_poll_once(void)
{
	progress();
}

/* A program that computes between its calls: each poll is counted, and follows a pause. */
__attribute__((noipa)) void paced_steps(uint64_t count)
{
	for (uint64_t number = 0; number < count; number++) {
		stamp(sends, number);
		counted_posts();
		while (!sends->done || !receives->done)
			usleep(PACE_MICROSECONDS), counted_poll_once();
		sends->done = receives->done = false;
		check(receives, number);
	}
}

static void post_idle_receives(uint64_t count)
{
	struct operation *idle = operations(count, 8);
	for (uint64_t i = 0; i < count; i++)
		post_receive(&idle[i], NEVER_SENT + i);
}

static void make_buffers(const struct order *order)
{
	static size_t window;
	if (sends && sends->len == order->size && window == order->window)
		return;
	discard(sends), discard(receives);
	window = order->window;
	sends = operations(window, order->size);
	receives = operations(window, order->size);
	if (!ready)
		ready = operations(1, 8);
}

static uint64_t obey(const struct order *order)
{
	if (is(order, "posted"))
		return post_idle_receives(order->count), 0;
	if (is(order, "instrument")) {
		CALLGRIND_START_INSTRUMENTATION;
		return 0;
	}
	make_buffers(order);
	if (is(order, "steps"))
		return steps(order->count, 1000), 0;
	if (is(order, "paced"))
		return leads ? paced_steps(order->count) : exchange(order->count), 0;
	bool latency = is(order, "latency") || is(order, "exchange");
	if (!latency && !is(order, "send") && !is(order, "inject"))
		FAIL("no test is called %s", order->test);

	if (leads)
		hear_ready();
	else if (latency)
		say_ready();
	uint64_t start = nanoseconds();
	if (is(order, "exchange"))
		exchange(order->count);
	else if (latency)
		ping_pong(order->count);
	else if (leads)
		stream(order, is(order, "inject"));
	else
		drain(order);
	return nanoseconds() - start;
}
