/* Many more endpoints in this process, which all connect to one peer at once. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/fi_tagged.h>

#include "peer.h"

struct member {
	struct fi_context2 context;
	struct fid_ep *ep;
	struct fid_cq *cq;
	enum { NEW, POSTED, DONE } state;
};

static struct member *members;
static size_t count;

void crowd(const char *command)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_CONTEXT, .size = 16 };
	struct fi_info *info = fi_dupinfo(fabric.info);

	/* Each sends one message, so short queues are enough. */
	info->tx_attr->size = info->rx_attr->size = 16;
	count = number(command, "count");
	members = calloc(count, sizeof(*members));
	for (struct member *member = members; member < members + count; member++) {
		MUST(fi_cq_open(fabric.domain, &cq, &member->cq, NULL));
		MUST(fi_endpoint(fabric.domain, info, &member->ep, NULL));
		MUST(fi_ep_bind(member->ep, &fabric.av->fid, 0));
		MUST(fi_ep_bind(member->ep, &member->cq->fid, FI_TRANSMIT | FI_RECV));
		MUST(fi_enable(member->ep));
	}
	printf("done id=%" PRIu64 "\n", number(command, "id"));
}

static void advance(struct member *member, fi_addr_t peer)
{
	static const char message[8];
	struct fi_cq_entry entry;
	ssize_t status = -FI_EAGAIN;

	if (member->state == NEW)
		status = fi_tsend(member->ep, message, sizeof(message), NULL, peer, 1, member);
	if (!status)
		member->state = POSTED;
	else if (status != -FI_EAGAIN)
		must(status, "fi_tsend");
	status = fi_cq_read(member->cq, &entry, 1);
	if (status == 1)
		member->state = DONE;
	else if (status != -FI_EAGAIN)
		must(status, "fi_cq_read");
}

void rush(const char *command)
{
	fi_addr_t peer = number(command, "peer");

	for (size_t left = count; left;) {
		for (struct member *member = members; member < members + count; member++) {
			if (member->state == DONE)
				continue;
			advance(member, peer);
			left -= member->state == DONE;
		}
	}
	printf("done id=%" PRIu64 "\n", number(command, "id"));
}
