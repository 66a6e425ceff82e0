/* Each flag on each call that takes flags. The bytes must also move. */
#include "differential.h"

enum call { SEND, RECV, TSEND, TRECV, READ, WRITE, ATOMIC, FETCH, CALLS };

static const char *names[] = { "fi_sendmsg", "fi_recvmsg",  "fi_tsendmsg",  "fi_trecvmsg",
			       "fi_readmsg", "fi_writemsg", "fi_atomicmsg", "fi_fetch_atomicmsg" };

#define KEY 7

/* Each probe has its own, since an operation may complete after its probe has seen the bytes. */
static struct {
	uint64_t from, to;
	struct fi_context2 contexts[2];
} places[CALLS * 64];

static int message(struct node *node, size_t n, uint64_t send_flags, uint64_t receive_flags, bool tagged)
{
	struct iovec from = { &places[n].from, 8 }, to = { &places[n].to, 8 };
	struct fi_context2 *contexts = places[n].contexts;
	struct fi_msg send = { &from, NULL, 1, node->self, contexts, 0 };
	struct fi_msg receive = { &to, NULL, 1, FI_ADDR_UNSPEC, contexts + 1, 0 };
	struct fi_msg_tagged tsend = { &from, NULL, 1, node->self, n, 0, contexts, 0 };
	struct fi_msg_tagged treceive = { &to, NULL, 1, FI_ADDR_UNSPEC, n, 0, contexts + 1, 0 };

	POST(node, tagged ? fi_trecvmsg(node->ep, &treceive, receive_flags) :
			    fi_recvmsg(node->ep, &receive, receive_flags));
	POST(node, tagged ? fi_tsendmsg(node->ep, &tsend, send_flags) :
			    fi_sendmsg(node->ep, &send, send_flags));
	return 0;
}

static int one_sided(struct node *node, size_t n, enum call call, uint64_t flags)
{
	bool pulls = call == READ || call == FETCH;
	uint64_t *local = pulls ? &places[n].to : &places[n].from;
	uint64_t offset = (char *)(pulls ? &places[n].from : &places[n].to) - (char *)places;
	struct fi_ioc element = { local, 1 };
	struct fi_msg_rma transfer = { &(struct iovec){ local, 8 }, NULL, 1, node->self,
				       &(struct fi_rma_iov){ offset, 8, KEY }, 1, places[n].contexts, 0 };
	struct fi_msg_atomic atomic = { &element, NULL, 1, node->self,
					&(struct fi_rma_ioc){ offset, 1, KEY }, 1, FI_UINT64, FI_SUM,
					places[n].contexts, 0 };

	POST(node, call == READ	  ? fi_readmsg(node->ep, &transfer, flags) :
		   call == WRITE  ? fi_writemsg(node->ep, &transfer, flags) :
		   call == ATOMIC ? fi_atomicmsg(node->ep, &atomic, flags) :
				    fi_fetch_atomicmsg(node->ep, &atomic, &element, NULL, 1, flags));
	return 0;
}

static size_t count(void)
{
	return LEN(places);
}

static int probe(size_t n)
{
	static struct fid_mr *region;
	struct node *node = shared_node();
	uint64_t flags = 1ULL << n % 64;
	enum call call = n / 64;

	describe("%s %s", names[call], bit_name(capability_names, n % 64));
	if (!region)
		TRY(fi_mr_reg(node->domain, places, sizeof(places), FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			      KEY, 0, &region, NULL));
	places[n].from = 1;
	start_waiting();
	TRY(call >= READ ? one_sided(node, n, call, flags) :
			   message(node, n, call % 2 ? 0 : flags, call % 2 ? flags : 0, call >= TSEND));
	AWAIT(node, places[n].to == 1);
	return 0;
}

const struct family transfers = { "transfers", count, probe, true };
