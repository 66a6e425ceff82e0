/* A peer on libfabric 1.5's own RDM endpoint, written on the public API.
 *
 * usage: peer ADDRESS OWN_PORT OTHER_PORT starts|waits SIZE...
 *
 * After a greeting from the side that starts, both sides send each other every size at once,
 * tagged and then untagged. Each then reads and writes memory that the other has opened.
 * It prints "ready" when it listens and "done" when all was right, and stays until stdin ends.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GREETING 1
#define KEY 2
#define FINISHED 3
#define BURST 4
#define BURST_COUNT 50
#define INJECT_LIMIT 12264
#define WINDOW 100000

static struct fid_domain *domain;
static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t other;
static struct fi_context contexts[2];

#define CHECK(call) check((call), #call)
#define RETRY(call) for (long status; (status = (call));) retry(status, #call)

static void check(long status, const char *what)
{
	if (status) {
		fprintf(stderr, "peer: %s: %s\n", what, fi_strerror(labs(status)));
		exit(1);
	}
}

static int completed;
static size_t received_len;

static void progress(void)
{
	struct fi_cq_tagged_entry entry;
	long count = fi_cq_read(cq, &entry, 1);

	if (count == 1) {
		completed++;
		if (entry.op_context == &contexts[0])
			received_len = entry.len;
	} else if (count == -FI_EAGAIN) {
		sched_yield();
	} else {
		check(count, "fi_cq_read");
	}
}

static void retry(long status, const char *what)
{
	check(status == -FI_EAGAIN ? 0 : status, what);
	progress();
}

static void finish(int operations)
{
	while (completed < operations)
		progress();
	completed -= operations;
}

static unsigned char *pattern(size_t len)
{
	unsigned char *bytes = malloc(len + 1);

	for (size_t at = 0; at < len; at++)
		bytes[at] = (at + len) % 251;
	return bytes;
}

static void expect_pattern(const void *bytes, size_t len)
{
	void *expected = pattern(len);

	CHECK(memcmp(bytes, expected, len) ? FI_EOTHER : 0);
	free(expected);
}

static void open_endpoint(const char *address, const char *own_port, const char *other_port)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_av_attr av_attr = { .type = FI_AV_MAP };
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = htons(atoi(other_port)) };
	struct fid_fabric *fabric;
	struct fid_av *av;

	hints->fabric_attr->prov_name = strdup("verbs");
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA;
	hints->mode = FI_CONTEXT;
	hints->domain_attr->mr_mode = FI_MR_BASIC;
	CHECK(fi_getinfo(FI_VERSION(1, 5), address, own_port, FI_SOURCE, hints, &info));
	CHECK(info->ep_attr->protocol == FI_PROTO_IB_RDM ? 0 : FI_ENOPROTOOPT);
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	CHECK(fi_av_open(domain, &av_attr, &av, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
	CHECK(fi_enable(ep));
	inet_pton(AF_INET, address, &name.sin_addr);
	CHECK(fi_av_insert(av, &name, 1, &other, 0, NULL) == 1 ? 0 : FI_EINVAL);
}

static void exchange(int tagged, uint64_t tag, void *out, void *in, size_t len)
{
	if (tagged) {
		RETRY(fi_trecv(ep, in, len, NULL, FI_ADDR_UNSPEC, tag, 0, &contexts[0]));
		RETRY(fi_tsend(ep, out, len, NULL, other, tag, &contexts[1]));
	} else {
		RETRY(fi_recv(ep, in, len, NULL, FI_ADDR_UNSPEC, &contexts[0]));
		RETRY(fi_send(ep, out, len, NULL, other, &contexts[1]));
	}
	finish(2);
	CHECK(received_len == len ? 0 : FI_EMSGSIZE);
}

static void exchange_pattern(int tagged, size_t len)
{
	void *out = pattern(len), *in = malloc(len + 1);

	exchange(tagged, 0x100 + len, out, in, len);
	expect_pattern(in, len);
	free(out);
	free(in);
}

/* The longest packets that there are, for several laps without a pause. */
static void exchange_bursts(void)
{
	void *out = pattern(INJECT_LIMIT), *in = malloc(INJECT_LIMIT);

	for (int sent = 0; sent < BURST_COUNT; sent++)
		RETRY(fi_tinject(ep, out, INJECT_LIMIT, other, BURST));
	for (int received = 0; received < BURST_COUNT; received++) {
		memset(in, 0, INJECT_LIMIT);
		RETRY(fi_trecv(ep, in, INJECT_LIMIT, NULL, FI_ADDR_UNSPEC, BURST, 0, &contexts[0]));
		finish(1);
		expect_pattern(in, INJECT_LIMIT);
	}
}

/* Each side copies the first half of the other's memory to its second half. */
static void use_remote_memory(void)
{
	unsigned char *opened = calloc(2, WINDOW), *copy = malloc(WINDOW);
	uint64_t ours[3] = { (uintptr_t)opened, 2 * WINDOW }, theirs[3];
	struct fid_mr *mr;

	memcpy(opened, pattern(WINDOW), WINDOW);
	CHECK(fi_mr_reg(domain, opened, 2 * WINDOW, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
	ours[2] = fi_mr_key(mr);
	exchange(1, KEY, ours, theirs, sizeof(ours));
	RETRY(fi_read(ep, copy, WINDOW, NULL, other, theirs[0], theirs[2], &contexts[1]));
	finish(1);
	RETRY(fi_write(ep, copy, WINDOW, NULL, other, theirs[0] + WINDOW, theirs[2], &contexts[1]));
	finish(1);
	exchange(1, FINISHED, ours, theirs, 1);
	expect_pattern(opened + WINDOW, WINDOW);
}

int main(int argc, char **argv)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	char greeting[5];

	alarm(120);
	setlinebuf(stdout);
	open_endpoint(argv[1], argv[2], argv[3]);
	puts("ready");
	if (!strcmp(argv[4], "starts"))
		RETRY(fi_tsend(ep, "hello", 5, NULL, other, GREETING, &contexts[1]));
	else
		RETRY(fi_trecv(ep, greeting, 5, NULL, FI_ADDR_UNSPEC, GREETING, 0, &contexts[0]));
	finish(1);
	for (int tagged = 1; tagged >= 0; tagged--)
		for (int at = 5; at < argc; at++)
			exchange_pattern(tagged, atol(argv[at]));
	exchange_bursts();
	use_remote_memory();
	puts("done");
	while (!poll(&input, 1, 1))
		progress();
	return 0;
}
