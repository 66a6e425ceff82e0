/* An endpoint on the loopback that sends to itself. */
#include "differential.h"

#include <time.h>

static long long deadline;

struct fi_info *new_hints(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup(provider);
	return hints;
}

int open_domain(struct node *node, struct fi_info *hints)
{
	*node = (struct node){ 0 };
	TRY(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &node->info));
	TRY(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	return fi_domain(node->fabric, node->info, &node->domain, NULL);
}

int open_endpoint(struct node *node, struct fi_info *hints)
{
	TRY(open_domain(node, hints));
	return fi_endpoint(node->domain, node->info, &node->ep, NULL);
}

int open_av(struct node *node)
{
	return fi_av_open(node->domain, &(struct fi_av_attr){ .count = 4 }, &node->av, NULL);
}

int open_cq(struct node *node)
{
	struct fi_cq_attr attributes = { .format = FI_CQ_FORMAT_TAGGED };

	return fi_cq_open(node->domain, &attributes, &node->cq, NULL);
}

int insert_self(struct node *node)
{
	char name[64];
	size_t len = sizeof(name);

	TRY(fi_getname(&node->ep->fid, name, &len));
	return fi_av_insert(node->av, name, 1, &node->self, 0, NULL) == 1 ? 0 : -FI_EINVAL;
}

struct node *shared_node(void)
{
	static struct node node;

	if (node.ep)
		return &node;
	if (open_endpoint(&node, new_hints(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)) ||
	    open_av(&node) || open_cq(&node) || fi_ep_bind(node.ep, &node.av->fid, 0) ||
	    fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(node.ep) ||
	    insert_self(&node))
		abort();
	return &node;
}

int close_node(struct node *node)
{
	void *all[] = { node->ep, node->cq, node->av, node->domain, node->fabric };

	for (size_t i = 0; i < LEN(all); i++)
		if (all[i])
			TRY(fi_close(all[i]));
	fi_freeinfo(node->info);
	return 0;
}

static long long milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

void start_waiting(void)
{
	deadline = milliseconds() + patience;
}

bool keep_waiting(struct node *node)
{
	struct fi_cq_tagged_entry entry;
	/* The error entry of a newer libfabric is longer than these headers say. */
	struct fi_cq_err_entry error[2] = { 0 };

	if (fi_cq_read(node->cq, &entry, 1) == -FI_EAVAIL)
		fi_cq_readerr(node->cq, error, 0);
	return milliseconds() < deadline;
}
