/* The attributes, flags, options and commands of each kind of object. */
#include "differential.h"

#include <netinet/in.h>

static const char *wait_names[] = { "FI_WAIT_NONE",	  "FI_WAIT_UNSPEC", "FI_WAIT_SET",   "FI_WAIT_FD",
				    "FI_WAIT_MUTEX_COND", "FI_WAIT_YIELD",  "FI_WAIT_POLLFD" };
static struct node *node;
static char memory[64];

static uint64_t flag(const char *names, unsigned bit)
{
	describe("%s", bit_name(names, bit));
	return 1ULL << bit;
}

static enum fi_wait_obj wait_object(unsigned number)
{
	describe("%s", wait_names[number]);
	return number;
}

static unsigned numbered(unsigned number)
{
	describe("%u", number);
	return number;
}

/* Opens an object with `call`, which puts it in `object`, and closes it. */
#define OPEN_AND_CLOSE(type, call) \
	struct type *object; \
	TRY(call); \
	return fi_close(&object->fid)

static int cq(struct fi_cq_attr attributes)
{
	OPEN_AND_CLOSE(fid_cq, fi_cq_open(node->domain, &attributes, &object, NULL));
}

static int counter(struct fi_cntr_attr attributes)
{
	OPEN_AND_CLOSE(fid_cntr, fi_cntr_open(node->domain, &attributes, &object, NULL));
}

static int eq(struct fi_eq_attr attributes)
{
	OPEN_AND_CLOSE(fid_eq, fi_eq_open(node->fabric, &attributes, &object, NULL));
}

static int av(struct fi_av_attr attributes)
{
	OPEN_AND_CLOSE(fid_av, fi_av_open(node->domain, &attributes, &object, NULL));
}

static int region(void *start, size_t len, uint64_t access, uint64_t offset, uint64_t flags)
{
	OPEN_AND_CLOSE(fid_mr, fi_mr_reg(node->domain, start, len, access, offset, 1, flags, &object, NULL));
}

static int region_with_auth_key(void)
{
	/* A newer libfabric reads more attributes than these headers have. */
	struct fi_mr_attr attributes[2] = { { .mr_iov = &(struct iovec){ memory, 8 }, .iov_count = 1,
					      .auth_key = (uint8_t *)memory, .auth_key_size = 8 } };

	OPEN_AND_CLOSE(fid_mr, fi_mr_regattr(node->domain, attributes, 0, &object));
}

static int wait_set(void)
{
	struct fi_wait_attr attributes = { .wait_obj = FI_WAIT_UNSPEC };

	OPEN_AND_CLOSE(fid_wait, fi_wait_open(node->fabric, &attributes, &object));
}

static int poll_set(uint64_t flags)
{
	OPEN_AND_CLOSE(fid_poll, fi_poll_open(node->domain, &(struct fi_poll_attr){ flags }, &object));
}

static int insert_and_remove(uint64_t insert_flags, uint64_t remove_flags)
{
	struct sockaddr_in address = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) }, { 0 } };
	fi_addr_t number = 0;
	int error;

	TRY(fi_av_insert(node->av, &address, 1, &number, insert_flags, &error));
	return fi_av_remove(node->av, &number, 1, remove_flags);
}

static int option(unsigned name, bool set)
{
	size_t value[8] = { 64 }, len = sizeof(size_t);
	static struct node fresh;

	describe("option %u", name);
	if (!fresh.ep)
		TRY(open_endpoint(&fresh, new_hints(FI_MSG)));
	return set ? fi_setopt(&fresh.ep->fid, FI_OPT_ENDPOINT, name, value, len) :
		     fi_getopt(&fresh.ep->fid, FI_OPT_ENDPOINT, name, value, &len);
}

static int command(unsigned number)
{
	struct fid_cq *waitable;
	uint64_t argument[8] = { FI_TRANSMIT };

	TRY(fi_cq_open(node->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &waitable, NULL));
	describe("command %u of %s", number / 2, number % 2 ? "a queue" : "an endpoint");
	TRY(fi_control(number % 2 ? &waitable->fid : &node->ep->fid, number / 2, argument));
	return fi_close(&waitable->fid);
}

static int atomic_query(unsigned number)
{
	static const uint64_t forms[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	enum fi_datatype type = number % 16;
	enum fi_op operation = number / 16 % 19;
	struct fi_atomic_attr limits;
	int status;

	describe("%s", fi_tostr(&type, FI_TYPE_ATOMIC_TYPE));
	describe(" %s form %u", fi_tostr(&operation, FI_TYPE_ATOMIC_OP), number / 16 / 19);
	status = fi_query_atomic(node->domain, type, operation, &limits, forms[number / 16 / 19]);
	return status == -FI_EOPNOTSUPP ? ANSWERED_NO : status;
}

/* Each line is a call's name, how many variants it has, and the call for variant `n`. */
#define PROBES(X) \
	X("fi_cq_open", LEN(wait_names), cq((struct fi_cq_attr){ .wait_obj = wait_object(n) })) \
	X("fi_cq_open format", 5, cq((struct fi_cq_attr){ .format = numbered(n) })) \
	X("fi_cq_open wait_cond", 2, cq((struct fi_cq_attr){ .wait_obj = FI_WAIT_FD, .wait_cond = numbered(n) })) \
	X("fi_cq_open flags", 64, cq((struct fi_cq_attr){ .flags = flag(capability_names, n) })) \
	X("fi_cntr_open", LEN(wait_names), counter((struct fi_cntr_attr){ .wait_obj = wait_object(n) })) \
	X("fi_cntr_open FI_CNTR_EVENTS_BYTES", 1, counter((struct fi_cntr_attr){ .events = 1 })) \
	X("fi_cntr_open flags", 64, counter((struct fi_cntr_attr){ .flags = flag(capability_names, n) })) \
	X("fi_eq_open", LEN(wait_names), eq((struct fi_eq_attr){ .wait_obj = wait_object(n) })) \
	X("fi_eq_open flags", 64, eq((struct fi_eq_attr){ .flags = flag(capability_names, n) })) \
	X("fi_av_open type", 3, av((struct fi_av_attr){ .type = numbered(n) })) \
	X("fi_av_open flags", 64, av((struct fi_av_attr){ .flags = flag(capability_names, n) })) \
	X("fi_av_open rx_ctx_bits", 3, av((struct fi_av_attr){ .rx_ctx_bits = numbered(n) })) \
	X("fi_av_insert", 64, insert_and_remove(flag(capability_names, n), 0)) \
	X("fi_av_remove", 64, insert_and_remove(0, flag(capability_names, n))) \
	X("fi_mr_reg access", 64, region(memory, 8, flag(capability_names, n), 0, 0)) \
	X("fi_mr_reg flags", 64, region(memory, 8, FI_REMOTE_READ, 0, flag(region_flag_names, n))) \
	X("fi_mr_reg offset", 2, region(memory, 8, FI_REMOTE_READ, numbered(n), 0)) \
	X("fi_mr_reg of nothing", 2, region(n ? memory : NULL, 0, FI_REMOTE_WRITE, 0, 0)) \
	X("fi_mr_reg of everything", 2, region(n ? memory : NULL, SIZE_MAX, FI_REMOTE_WRITE, 0, 0)) \
	X("fi_mr_regattr auth_key", 1, region_with_auth_key()) \
	X("fi_wait_open", 1, wait_set()) \
	X("fi_poll_open", 2, poll_set(numbered(n))) \
	X("fi_getopt", 21, option(n, false)) \
	X("fi_setopt", 21, option(n, true)) \
	X("fi_control", 2 * 20, command(n)) \
	X("fi_query_atomic", 16 * 19 * 3, atomic_query(n))

static size_t count(void)
{
#define ADD(name, variants, call) +(variants)
	return 0 PROBES(ADD);
}

static int probe(size_t n)
{
	node = shared_node();
#define RUN(name, variants, call) \
	if (n < (variants)) { \
		describe(name " "); \
		return call; \
	} \
	n -= (variants);
	PROBES(RUN)
	abort();
}

const struct family objects = { "objects", count, probe, false };
