/* Hints: each value of each field alone, and then several at once. */
#include "differential.h"

#define MIXTURES 300

enum part { WHOLE, TX, RX, EP, DOMAIN };

struct field {
	enum part part;
	const char *name;
	size_t offset, size;
	/* Either the names of its bits, which are all tried, or its values up to a zero. */
	const char *bits;
	const uint64_t *values;
};

#define AT(part, type, name) part, #name, offsetof(struct type, name), sizeof(((struct type *)0)->name)
#define WHOLE(name) AT(WHOLE, fi_info, name)
#define TX(name) AT(TX, fi_tx_attr, name)
#define RX(name) AT(RX, fi_rx_attr, name)
#define EP(name) AT(EP, fi_ep_attr, name)
#define DOMAIN(name) AT(DOMAIN, fi_domain_attr, name)
#define BITS(names) names, NULL
#define VALUES(...) NULL, (const uint64_t[]){ __VA_ARGS__, 0 }
#define SIZES VALUES(1, 4, 5, 8, 64, 16384, 65536, 1 << 24, SIZE_MAX)

static const struct field fields[] = {
	{ WHOLE(caps), BITS(capability_names) },
	{ WHOLE(mode), VALUES(FI_CONTEXT, FI_CONTEXT2, FI_MSG_PREFIX, FI_ASYNC_IOV, FI_RX_CQ_DATA) },
	{ WHOLE(addr_format), VALUES(FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IB, FI_ADDR_STR, 17) },
	{ TX(caps), BITS(capability_names) },
	{ TX(op_flags), BITS(capability_names) },
	{ TX(msg_order), BITS(order_names) },
	{ TX(comp_order), VALUES(FI_ORDER_STRICT, FI_ORDER_DATA) },
	{ TX(inject_size), SIZES },
	{ TX(size), SIZES },
	{ TX(iov_limit), SIZES },
	{ TX(rma_iov_limit), SIZES },
	{ TX(tclass), VALUES(FI_TC_BEST_EFFORT, FI_TC_LOW_LATENCY, FI_TC_BULK_DATA) },
	{ RX(caps), BITS(capability_names) },
	{ RX(op_flags), BITS(capability_names) },
	{ RX(msg_order), BITS(order_names) },
	{ RX(comp_order), VALUES(FI_ORDER_STRICT, FI_ORDER_DATA) },
	{ RX(total_buffered_recv), SIZES },
	{ RX(size), SIZES },
	{ RX(iov_limit), SIZES },
	{ EP(protocol), VALUES(FI_PROTO_RXM, FI_PROTO_SOCK_TCP) },
	{ EP(protocol_version), VALUES(1, 2) },
	{ EP(max_msg_size), SIZES },
	{ EP(msg_prefix_size), VALUES(8) },
	{ EP(max_order_raw_size), SIZES },
	{ EP(max_order_war_size), SIZES },
	{ EP(max_order_waw_size), SIZES },
	{ EP(mem_tag_format), VALUES(0xff, 0xffff0000ffff, UINT64_MAX) },
	{ EP(tx_ctx_cnt), VALUES(1, 2, FI_SHARED_CONTEXT) },
	{ EP(rx_ctx_cnt), VALUES(1, 2, FI_SHARED_CONTEXT) },
	{ DOMAIN(threading), VALUES(1, 2, 3, 4, 5) },
	{ DOMAIN(control_progress), VALUES(1, 2, 3) },
	{ DOMAIN(data_progress), VALUES(1, 2, 3) },
	{ DOMAIN(resource_mgmt), VALUES(1, 2) },
	{ DOMAIN(av_type), VALUES(1, 2) },
	{ DOMAIN(mr_mode), VALUES(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 0x70, 0x74, 0x7fc) },
	{ DOMAIN(mr_key_size), SIZES },
	{ DOMAIN(cq_data_size), SIZES },
	{ DOMAIN(cq_cnt), SIZES },
	{ DOMAIN(ep_cnt), SIZES },
	{ DOMAIN(tx_ctx_cnt), SIZES },
	{ DOMAIN(rx_ctx_cnt), SIZES },
	{ DOMAIN(max_ep_tx_ctx), VALUES(1, 2) },
	{ DOMAIN(max_ep_rx_ctx), VALUES(1, 2) },
	{ DOMAIN(max_ep_stx_ctx), VALUES(1) },
	{ DOMAIN(max_ep_srx_ctx), VALUES(1) },
	{ DOMAIN(cntr_cnt), SIZES },
	{ DOMAIN(mr_iov_limit), VALUES(1, 2) },
	{ DOMAIN(caps), BITS(capability_names) },
	{ DOMAIN(mode), VALUES(FI_RESTRICTED_COMP) },
	{ DOMAIN(max_err_data), SIZES },
	{ DOMAIN(mr_cnt), SIZES },
	{ DOMAIN(tclass), VALUES(FI_TC_BULK_DATA) },
};

static size_t choices(const struct field *field)
{
	size_t count = 0;

	if (field->bits)
		return 64;
	while (field->values[count])
		count++;
	return count;
}

/* The number of a field's first probe. */
static size_t first_probe(size_t field)
{
	return field ? first_probe(field - 1) + choices(&fields[field - 1]) : 0;
}

static size_t count_single(void)
{
	return first_probe(LEN(fields));
}

static void apply(struct fi_info *hints, size_t number)
{
	static const char *prefixes[] = { "", "tx_attr.", "rx_attr.", "ep_attr.", "domain_attr." };
	void *parts[] = { hints, hints->tx_attr, hints->rx_attr, hints->ep_attr, hints->domain_attr };
	const struct field *field = fields;
	uint64_t value = 0;
	char *place;

	for (; number >= choices(field); field++)
		number -= choices(field);
	place = (char *)parts[field->part] + field->offset;
	describe(" %s%s=", prefixes[field->part], field->name);
	if (field->bits) {
		memcpy(&value, place, field->size);
		value |= 1ULL << number;
		describe("%s", bit_name(field->bits, number));
	} else {
		value = field->values[number];
		describe("%zu", (size_t)value);
	}
	memcpy(place, &value, field->size);
}

static int open_with(struct fi_info *hints)
{
	struct node node;

	/* libfabric 1.17 dies of closing an endpoint that was never enabled. */
	TRY(strcmp(provider, "rxmrs") ? open_domain(&node, hints) : open_endpoint(&node, hints));
	fi_freeinfo(hints);
	return close_node(&node);
}

static int probe_single(size_t number)
{
	struct fi_info *hints = new_hints(FI_MSG | FI_TAGGED | FI_RMA);

	describe("hints");
	apply(hints, number);
	return open_with(hints);
}

static size_t count_mixed(void)
{
	return MIXTURES;
}

/* Only values that rxmrs takes alone, so that a refusal is news. */
static int probe_mixed(size_t number)
{
	static const uint64_t kinds[] = { 0, FI_MSG, FI_TAGGED, FI_RMA, FI_ATOMIC, FI_RMA | FI_ATOMIC };
	struct fi_info *hints = new_hints(kinds[number % LEN(kinds)]);

	describe("hints caps=%#lx", hints->caps);
	for (size_t left = 2 + pick(4); left;) {
		size_t field = pick(LEN(fields));
		size_t single = first_probe(field) + pick(choices(&fields[field]));

		if (was_accepted(&single_hints, single)) {
			apply(hints, single);
			left--;
		}
	}
	return open_with(hints);
}

const struct family single_hints = { "single hints", count_single, probe_single, false };
const struct family mixed_hints = { "mixed hints", count_mixed, probe_mixed, false };
