/* The calls that set an endpoint up, in any order. It must then pass a message. */
#include "differential.h"

#define SHUFFLES 40

enum step { BIND_AV, BIND_TX, BIND_RX, ENABLE, BIND_COUNTER, BIND_EQ, INSERT, SET_OPTION, REGISTER, STEPS };

static const char *names[] = { "av", "tx", "rx", "enable", "counter", "eq", "insert", "setopt", "mr" };

static struct node node;
static struct fid_cntr *counter;
static struct fid_eq *eq;
static struct fid_mr *region;
static char received;

static int take(enum step step)
{
	size_t minimum = 64;

	describe(" %s", names[step]);
	switch (step) {
	case BIND_AV: return fi_ep_bind(node.ep, &node.av->fid, 0);
	case BIND_TX: return fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT);
	case BIND_RX: return fi_ep_bind(node.ep, &node.cq->fid, FI_RECV);
	case ENABLE: return fi_enable(node.ep);
	case BIND_COUNTER: return fi_ep_bind(node.ep, &counter->fid, FI_RECV);
	case BIND_EQ: return fi_ep_bind(node.ep, &eq->fid, 0);
	case INSERT: return insert_self(&node);
	case SET_OPTION:
		return fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
				 sizeof(minimum));
	default: return fi_mr_reg(node.domain, &received, 1, FI_RECV, 0, 0, 0, &region, NULL);
	}
}

/* In most orders the endpoint is enabled after its bindings, as both providers demand. */
static void shuffle(enum step *steps, bool is_free)
{
	size_t enable = 0;

	for (size_t i = 0; i < STEPS; i++) {
		size_t other = pick(i + 1);

		steps[i] = other == i ? i : steps[other];
		steps[other] = i;
	}
	while (steps[enable] != ENABLE)
		enable++;
	for (size_t i = enable; i < STEPS && !is_free; i++) {
		if (steps[i] < ENABLE) {
			steps[enable] = steps[i];
			steps[enable = i] = ENABLE;
		}
	}
}

static size_t count(void)
{
	return SHUFFLES;
}

static int probe(size_t number)
{
	enum step steps[STEPS];

	describe("order");
	shuffle(steps, number % 4 == 0);
	TRY(open_endpoint(&node, new_hints(FI_MSG)));
	TRY(open_av(&node));
	TRY(open_cq(&node));
	TRY(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ 0 }, &counter, NULL));
	TRY(fi_eq_open(node.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	for (size_t i = 0; i < STEPS; i++)
		TRY(take(steps[i]));
	start_waiting();
	POST(&node, fi_recv(node.ep, &received, 1, NULL, FI_ADDR_UNSPEC, NULL));
	POST(&node, fi_inject(node.ep, "x", 1, node.self));
	AWAIT(&node, fi_cntr_read(counter) == 1);
	TRY(fi_close(&region->fid));
	TRY(fi_close(&node.ep->fid));
	TRY(fi_close(&counter->fid));
	TRY(fi_close(&eq->fid));
	node.ep = NULL;
	return close_node(&node);
}

const struct family orders = { "orders", count, probe, true };
