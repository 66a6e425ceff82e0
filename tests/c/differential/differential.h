/* Gives the same generated calls to libfabric's tcp;ofi_rxm and to rxmrs. */
#pragma once
#define _GNU_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define LEN(array) (sizeof(array) / sizeof(*(array)))
/* Returns the error of a call that fails. */
#define TRY(call) \
	do { \
		int status_ = (call); \
		if (status_ < 0) \
			return status_; \
	} while (0)

/* The result of a query that says no. That needs no word in the log. */
#define ANSWERED_NO 1000

/* Numbered probes of one kind. A probe describes itself, and returns a negative number if it was
 * refused or had no effect. */
struct family {
	const char *name;
	size_t (*count)(void);
	int (*probe)(size_t number);
	/* Whether a refused probe spoils the process for the next. */
	bool is_fragile;
};

extern const struct family single_hints, mixed_hints, objects, transfers, orders;

/* main.c */
extern const char *provider;
/* How long to wait for an operation's effect, in milliseconds. */
extern int patience;
__attribute__((format(printf, 1, 2))) void describe(const char *format, ...);
/* Whether rxmrs accepted that probe of a family that has run. */
bool was_accepted(const struct family *family, size_t number);
/* Seeded with the probe's number. */
size_t pick(size_t choices);

/* names.c: `names` lists a name for each bit that has one, as in "1=FI_MSG 2=FI_RMA". */
extern const char capability_names[], region_flag_names[], order_names[];
const char *bit_name(const char *names, unsigned bit);

/* node.c: an endpoint that sends to itself. */
struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t self;
};

struct fi_info *new_hints(uint64_t caps);
int open_domain(struct node *node, struct fi_info *hints);
/* Opens all but the address vector and the queue. */
int open_endpoint(struct node *node, struct fi_info *hints);
int open_av(struct node *node);
int open_cq(struct node *node);
int insert_self(struct node *node);
/* An enabled node with every capability, which lasts for as long as the process. */
struct node *shared_node(void);
int close_node(struct node *node);
/* Makes progress, and says whether there is patience left since `start_waiting`. */
void start_waiting(void);
bool keep_waiting(struct node *node);

/* Repeats a post for as long as it says "try again". */
#define POST(node, call) \
	do { \
		ssize_t posted_; \
		while ((posted_ = (call)) == -FI_EAGAIN && keep_waiting(node)) \
			; \
		TRY(posted_); \
	} while (0)
#define AWAIT(node, condition) \
	while (!(condition)) \
		if (!keep_waiting(node)) \
			return -FI_ETIMEDOUT
