/* Operations, from their command to their completion. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "peer.h"

/* Unused bytes between the parts of a list, so that a list is never one run of memory. */
#define GAP 24

struct operation {
	struct fi_context2 context; /* First: its address is the operation's. A claim uses it. */
	struct operation *next;
	char *command;
	uint8_t *bytes, *operand, *compare;
	size_t len;
	struct iovec parts[MAX_PARTS];
	size_t part_count;
	bool found; /* A peek has claimed its message. */
};

/* Operations wait here, in order, for as long as libfabric says "try again". */
static struct operation *first, **last = &first;

static void enqueue(struct operation *op)
{
	op->next = NULL;
	*last = op;
	last = &op->next;
}

static void lay_out(struct operation *op)
{
	size_t lens[MAX_PARTS], offset;

	op->part_count = numbers(op->command, "len", lens);
	for (size_t i = 0; i < op->part_count; i++)
		op->len += lens[i];
	op->bytes = calloc(1, op->len + MAX_PARTS * GAP);
	if (has(op->command, "seed"))
		fill(op->bytes, op->len, number(op->command, "seed"));
	offset = op->len;
	for (size_t i = op->part_count; i-- > 0;) {
		offset -= lens[i];
		op->parts[i] = (struct iovec){ op->bytes + offset + i * GAP, lens[i] };
		if (i)
			memmove(op->parts[i].iov_base, op->bytes + offset, lens[i]);
	}
}

static void close_gaps(struct operation *op)
{
	uint8_t *end = op->bytes + op->parts[0].iov_len;

	for (size_t i = 1; i < op->part_count; end += op->parts[i++].iov_len)
		memmove(end, op->parts[i].iov_base, op->parts[i].iov_len);
}

static void release(struct operation *op)
{
	free(op->command);
	free(op->bytes);
	free(op->operand);
	free(op->compare);
	free(op);
}

/* Takes over the command's memory. */
void submit(char *command)
{
	struct operation *op = calloc(1, sizeof(*op));

	op->command = command;
	lay_out(op);
	hex_bytes(command, "operand", &op->operand);
	hex_bytes(command, "compare", &op->compare);
	enqueue(op);
}

static fi_addr_t peer_of(const struct operation *op)
{
	return number_or(op->command, "peer", FI_ADDR_UNSPEC);
}

static ssize_t post_message(struct operation *op, bool send, uint64_t flags)
{
	uint64_t data = number_or(op->command, "data", 0);
	struct fi_msg plain = { op->parts, NULL, op->part_count, peer_of(op), op, data };
	struct fi_msg_tagged tagged = {
		op->parts, NULL, op->part_count, peer_of(op), number_or(op->command, "tag", 0),
		number_or(op->command, "ignore", 0), op, data,
	};

	if (has(op->command, "tag"))
		return (send ? fi_tsendmsg : fi_trecvmsg)(fabric.ep, &tagged, flags);
	return (send ? fi_sendmsg : fi_recvmsg)(fabric.ep, &plain, flags);
}

static ssize_t post_remote(struct operation *op, bool write, uint64_t flags)
{
	struct fi_rma_iov range = { number(op->command, "address"), op->len,
				    number(op->command, "key") };
	struct fi_msg_rma message = {
		op->parts, NULL, op->part_count, peer_of(op), &range, 1, op,
		number_or(op->command, "data", 0),
	};

	if (write)
		return fi_writemsg(fabric.ep, &message, flags | FI_DELIVERY_COMPLETE);
	return fi_readmsg(fabric.ep, &message, flags);
}

static ssize_t post_atomic(struct operation *op)
{
	uint64_t address = number(op->command, "address"), key = number(op->command, "key");
	size_t count = number(op->command, "count");
	enum fi_datatype type = number(op->command, "datatype");
	enum fi_op operation = number(op->command, "operation");

	if (has(op->command, "compare"))
		return fi_compare_atomic(fabric.ep, op->operand, count, NULL, op->compare, NULL,
					 op->bytes, NULL, peer_of(op), address, key, type,
					 operation, op);
	if (has(op->command, "fetch"))
		return fi_fetch_atomic(fabric.ep, op->operand, count, NULL, op->bytes, NULL,
				       peer_of(op), address, key, type, operation, op);
	return fi_atomic(fabric.ep, op->operand, count, NULL, peer_of(op), address, key, type,
			 operation, op);
}

static bool peeks_first(const struct operation *op)
{
	return is_verb(op->command, "claim") || is_verb(op->command, "discard");
}

static ssize_t post(struct operation *op)
{
	const char *command = op->command;
	uint64_t flags = FI_COMPLETION | (has(command, "data") ? FI_REMOTE_CQ_DATA : 0);

	if (peeks_first(op) && !op->found)
		return post_message(op, false, flags | FI_PEEK | FI_CLAIM);
	if (is_verb(command, "claim"))
		return post_message(op, false, flags | FI_CLAIM);
	if (is_verb(command, "discard"))
		return post_message(op, false, flags | FI_CLAIM | FI_DISCARD);
	if (is_verb(command, "send") || is_verb(command, "recv"))
		return post_message(op, is_verb(command, "send"), flags);
	if (is_verb(command, "inject"))
		return post_message(op, true, flags | FI_INJECT);
	if (is_verb(command, "multi"))
		return post_message(op, false, flags | FI_MULTI_RECV);
	if (is_verb(command, "write") || is_verb(command, "read"))
		return post_remote(op, is_verb(command, "write"), flags);
	if (is_verb(command, "atomic"))
		return post_atomic(op);
	die("unknown command: %s", command);
}

static void report_failure(struct operation *op, int error, size_t whole_len)
{
	printf("failed id=%" PRIu64 " kind=%s room=%zu %s, of %zu bytes\n",
	       number(op->command, "id"), error == FI_ETRUNC ? "Truncated" : "Other", op->len,
	       fi_strerror(error), whole_len);
	release(op);
}

/* Says whether any operation left the queue. */
bool post_waiting(void)
{
	bool posted = false;
	ssize_t status;

	while (first && (status = post(first)) != -FI_EAGAIN) {
		struct operation *op = first;

		first = op->next;
		if (!first)
			last = &first;
		posted |= !peeks_first(op);
		if (status)
			report_failure(op, -status, op->len);
	}
	return posted;
}

static void print_message(const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	printf(" len=%zu", entry->len);
	if (entry->flags & FI_TAGGED)
		printf(" tag=%" PRIu64, entry->tag);
	if (entry->flags & FI_REMOTE_CQ_DATA)
		printf(" data=%" PRIu64, entry->data);
	if (source != FI_ADDR_NOTAVAIL)
		printf(" peer=%" PRIu64, source);
}

static void report_part(struct operation *op, const struct fi_cq_tagged_entry *entry,
			fi_addr_t source)
{
	if (entry->flags & FI_RECV) {
		printf("part id=%" PRIu64, number(op->command, "id"));
		print_message(entry, source);
		printf(" digest=%" PRIu64 "\n", digest(entry->buf, entry->len));
	}
	if (entry->flags & FI_MULTI_RECV) {
		printf("done id=%" PRIu64 "\n", number(op->command, "id"));
		release(op);
	}
}

static void report_done(struct operation *op, const struct fi_cq_tagged_entry *entry,
			fi_addr_t source)
{
	const char *command = op->command;

	printf("done id=%" PRIu64, number(command, "id"));
	close_gaps(op);
	if (is_verb(command, "recv") || is_verb(command, "claim")) {
		print_message(entry, source);
		printf(" digest=%" PRIu64, digest(op->bytes, entry->len));
	} else if (is_verb(command, "read")) {
		printf(" digest=%" PRIu64, digest(op->bytes, op->len));
	} else if (has(command, "fetch") || has(command, "compare")) {
		print_hex("bytes", op->bytes, op->len);
	}
	putchar('\n');
	release(op);
}

static void report(const struct fi_cq_tagged_entry *entry, fi_addr_t source)
{
	struct operation *op = entry->op_context;

	if (entry->flags & FI_REMOTE_WRITE) {
		printf("written id=0 data=%" PRIu64 "\n", entry->data);
	} else if (peeks_first(op) && !op->found) {
		op->found = true;
		enqueue(op);
	} else if (is_verb(op->command, "multi")) {
		report_part(op, entry, source);
	} else {
		report_done(op, entry, source);
	}
}

/* Says whether there were any, not counting peeks that found nothing. */
bool report_completions(void)
{
	struct fi_cq_tagged_entry entries[32];
	struct fi_cq_err_entry error = { 0 };
	fi_addr_t sources[32];
	ssize_t count = fi_cq_readfrom(fabric.cq, entries, 32, sources);

	for (ssize_t i = 0; i < count; i++)
		report(&entries[i], sources[i]);
	if (count > 0 || count == -FI_EAGAIN)
		return count > 0;
	if (count != -FI_EAVAIL || fi_cq_readerr(fabric.cq, &error, 0) != 1)
		die("cannot read completions: %s", fi_strerror(-count));
	if (error.err == FI_ENOMSG)
		enqueue(error.op_context);
	else if (error.op_context)
		report_failure(error.op_context, error.err, error.len + error.olen);
	else
		fprintf(stderr, "C peer: error of no operation: %s\n", fi_strerror(error.err));
	return error.err != FI_ENOMSG;
}
