/* Opening the endpoint, and naming peers. */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>

#include "peer.h"

struct fabric fabric;

void must(ssize_t status, const char *call)
{
	if (status)
		die("%s: %s", call, fi_strerror(-status));
}

static void choose_provider(const char *provider, const char *host, const char *port)
{
	struct fi_info *hints = fi_allocinfo();
	uint32_t version = FI_VERSION(1, 17);

	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV;
	if (strcmp(provider, "tcp")) /* By itself it has no atomics. */
		hints->caps |= FI_ATOMIC;
	hints->addr_format = strchr(host, ':') ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->domain_attr->cq_data_size = 4;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup(provider);
#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION == 5
	/* Its own RDM endpoint has no atomics. It does heed and report sources, without saying so. */
	hints->caps &= ~(FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE);
	hints->mode = FI_CONTEXT;
	hints->domain_attr->cq_data_size = 0;
	version = FI_VERSION(1, 5);
#endif
	if (fi_getinfo(version, host, port, FI_SOURCE, hints, &fabric.info)) {
		/* On iWARP newer versions promise no remote data, since a write carries none. */
		hints->domain_attr->cq_data_size = 0;
		MUST(fi_getinfo(version, host, port, FI_SOURCE, hints, &fabric.info));
	}
	fi_freeinfo(hints);
}

static void announce(void)
{
	struct sockaddr_storage address;
	size_t len = sizeof(address);
	char host[NI_MAXHOST], port[NI_MAXSERV];

	MUST(fi_getname(&fabric.ep->fid, &address, &len));
	if (getnameinfo((struct sockaddr *)&address, len, host, sizeof(host), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV))
		die("the endpoint has no IP address");
	printf("ready host=%s port=%s provider=%s version=%u.%u\n", host, port,
	       fabric.info->fabric_attr->prov_name, FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

void open_fabric(const char *provider, const char *host, const char *port)
{
	struct fi_av_attr av = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .size = 4096 };
	size_t multi_minimum = 64;

	choose_provider(provider, host, port);
	MUST(fi_fabric(fabric.info->fabric_attr, &fabric.fabric, NULL));
	MUST(fi_domain(fabric.fabric, fabric.info, &fabric.domain, NULL));
	MUST(fi_av_open(fabric.domain, &av, &fabric.av, NULL));
	MUST(fi_cq_open(fabric.domain, &cq, &fabric.cq, NULL));
	MUST(fi_endpoint(fabric.domain, fabric.info, &fabric.ep, NULL));
	MUST(fi_ep_bind(fabric.ep, &fabric.av->fid, 0));
	MUST(fi_ep_bind(fabric.ep, &fabric.cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_setopt(&fabric.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &multi_minimum,
		       sizeof(multi_minimum)));
	MUST(fi_enable(fabric.ep));
	announce();
}

/* A table numbers its entries from 0, as the commands do. */
void insert_peer(const char *command)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV }, *found;
	char host[64], port[8];

	sscanf(text(command, "host"), "%63s", host);
	sscanf(text(command, "port"), "%7s", port);
	if (getaddrinfo(host, port, &hints, &found) ||
	    fi_av_insert(fabric.av, found->ai_addr, 1, NULL, 0, NULL) != 1)
		die("cannot insert: %s", command);
	freeaddrinfo(found);
}
