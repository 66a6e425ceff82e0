/*
 * Posting and polling. Every real request is signalled, so that the stand-in knows what the device has
 * done. It keeps each send queue's order and fill itself, and reports what the program asked for.
 */
#include "cards.h"

#include <sched.h>

/* How long an acceptor on iWARP has to wait for the connector, if nothing from that arrives. */
#define ACCEPTORS_WAIT (200 * MILLISECOND)
#define LONGEST_FENCE (500 * MILLISECOND)

__thread bool thread_polls;

void let_go(struct request *request)
{
	request->in_use = false;
	if (!request->in_device)
		free(request);
}

void report(struct cq *cq, struct request *request)
{
	if (++cq->count > cq->capacity)
		violation("a completion queue of %d entries overflowed", cq->capacity);
	TAILQ_INSERT_TAIL(&cq->ready, request, link);
}

void report_finished_sends(struct qp *qp)
{
	struct request *request;

	while ((request = TAILQ_FIRST(&qp->sends)) && request->done) {
		TAILQ_REMOVE(&qp->sends, request, link);
		if (request->wc.status != IBV_WC_SUCCESS && qp->xrc)
			xrc_break(qp, request->wc.status);
		qp->unsignalled++;
		if (request->signalled || request->wc.status != IBV_WC_SUCCESS) {
			request->retires = qp->unsignalled;
			qp->unsignalled = 0;
			report(qp->send_cq, request);
		} else {
			let_go(request);
		}
	}
}

/* On iWARP a send or write is done before the peer sees it, and a refusal only ends the connection. */
static enum ibv_wc_status as_on_iwarp(const struct request *request, enum ibv_wc_status status)
{
	bool is_remote = status >= IBV_WC_REM_INV_REQ_ERR && status <= IBV_WC_RNR_RETRY_EXC_ERR;

	if (!is_remote)
		return status;
	return request->is_read ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS;
}

static void take(struct cq *cq, const struct ibv_wc *wc)
{
	struct request *request = (struct request *)wc->wr_id;
	struct qp *qp = request->qp ?: qp_numbered(wc->qp_num);
	uint64_t id = request->wc.wr_id;

	request->in_device = false;
	if (request->is_send)
		qp->in_device--;
	if (!request->in_use) {
		free(request);
		return;
	}
	if (qp && !qp->xrc && wc->status != IBV_WC_SUCCESS)
		mark_broken(qp);
	if (request->done)
		return;
	request->wc = *wc;
	request->wc.wr_id = id;
	request->wc.qp_num = qp ? qp->handle->qp_num : xrc_target_of(wc->qp_num);
	request->qp = qp;
	request->done = true;
	if (cq->device->profile->iwarp)
		request->wc.status = as_on_iwarp(request, wc->status);
	if (request->is_send) {
		report_finished_sends(qp);
		return;
	}
	if (qp)
		qp->accepted = 0;
	report(cq, request);
}

void pull(struct cq *cq)
{
	struct ibv_wc wc;

	while (cq->device->real.poll_cq(cq->real, 1, &wc) > 0)
		take(cq, &wc);
}

static int poll_cq(struct ibv_cq *real, int room, struct ibv_wc *into)
{
	LOCKED;
	struct cq *cq = live(CQ, real, "ibv_poll_cq");
	struct request *request;
	int count = 0;

	thread_polls = true;
	FAILS(ibv_poll_cq, -1);
	pull(cq);
	while (count < room && (request = TAILQ_FIRST(&cq->ready))) {
		TAILQ_REMOVE(&cq->ready, request, link);
		cq->count--;
		if (request->is_send)
			request->qp->outstanding -= request->retires;
		else if (request->srq)
			request->srq->posted--;
		else
			request->qp->receives--;
		into[count] = request->wc;
		/* After a failure the other fields are undefined. */
		if (request->wc.status != IBV_WC_SUCCESS)
			into[count].opcode = IBV_WC_RECV;
		count++;
		let_go(request);
	}
	return count;
}

static int req_notify_cq(struct ibv_cq *real, int solicited)
{
	LOCKED;
	struct cq *cq = live(CQ, real, "ibv_req_notify_cq");

	FAILS(ibv_req_notify_cq, errno);
	return cq->device->real.req_notify_cq(real, solicited);
}

static bool is_write(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* Returns the bytes that the request moves. */
static uint64_t check_list(struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct profile *profile = qp->device->profile;
	bool reads = wr->opcode == IBV_WR_RDMA_READ;
	int sink = IBV_ACCESS_LOCAL_WRITE | (profile->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
	uint64_t bytes = 0;

	if (!wr->num_sge && profile->reads_empty_lists && (reads || is_write(wr->opcode)) &&
	    (!wr->sg_list || wr->sg_list->length))
		violation("an empty list is null or has a stale entry, which %s would use", profile->name);
	if (wr->num_sge > (reads && profile->iwarp ? 1 : (int)qp->cap.max_send_sge))
		violation("a request has a list of %d, which is too long", wr->num_sge);
	for (int at = 0; at < wr->num_sge; at++) {
		bytes += wr->sg_list[at].length;
		if (!(wr->send_flags & IBV_SEND_INLINE))
			check_piece(&wr->sg_list[at], reads ? sink : 0, "a send request");
	}
	if ((wr->send_flags & IBV_SEND_INLINE) && (reads || bytes > qp->cap.max_inline_data))
		violation("a request of %lu bytes cannot be inline", bytes);
	return bytes;
}

/* Soft-RoCE fails a bind that it repeats, so all before one has to be done. */
static int prepare_bind(struct qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_mw_bind_info *range = &wr->bind_mw.bind_info;
	uint64_t limit = now() + LONGEST_FENCE;

	live(WINDOW, wr->bind_mw.mw, "a bind");
	live(REGION, range->mr, "a bind");
	if (range->length > 1ul << 31)
		return EOPNOTSUPP;
	if (range->length > range->mr->length)
		range->length = range->mr->length;
	for (pull(qp->send_cq); qp->in_device && now() < limit; pull(qp->send_cq))
		sched_yield();
	return 0;
}

/* Gives the real device a request, or marks it done if it cannot have it. */
static int forward(struct qp *qp, struct request *request, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *refused;
	int error;

	request->carrier = qp->xrc ? xrc_carrier(qp, wr->qp_type.xrc.remote_srqn, &request->wc.status) : qp->handle;
	if (!request->carrier) {
		request->done = true;
		return 0;
	}
	wr->wr_id = (uintptr_t)request;
	wr->next = NULL;
	wr->send_flags |= IBV_SEND_SIGNALED;
	if (!(error = qp->device->real.post_send(request->carrier, wr, &refused))) {
		request->in_device = true;
		qp->in_device++;
	}
	return error;
}

static int post_one(struct qp *qp, struct ibv_send_wr wr)
{
	const struct profile *profile = qp->device->profile;
	struct request *request;
	bool is_copied;
	int error;

	FAILS(ibv_post_send, errno);
	if ((qp->broken && profile->refuses_when_broken) ||
	    (wr.opcode == IBV_WR_SEND_WITH_IMM && profile->lacks_send_with_immediate))
		return EINVAL;
	if (!qp->send_cq || (!qp->broken && qp->handle->state != IBV_QPS_RTS))
		violation("ibv_post_send was given a queue pair that cannot send");
	if (qp->accepted && now() < qp->accepted + ACCEPTORS_WAIT)
		violation("the accepting side of an iWARP connection sent first");
	if (qp->outstanding == qp->cap.max_send_wr)
		violation("a send queue of %u requests overflowed", qp->outstanding);
	if (profile->ignores_inline)
		wr.send_flags &= ~IBV_SEND_INLINE;
	is_copied = !check_list(qp, &wr) || (wr.send_flags & IBV_SEND_INLINE);
	if (wr.opcode == IBV_WR_BIND_MW && (error = prepare_bind(qp, &wr)))
		return error;

	*(request = NEW(request)) = (struct request){
		.wc = { .wr_id = wr.wr_id, .qp_num = qp->handle->qp_num },
		.qp = qp, .is_send = true, .is_read = wr.opcode == IBV_WR_RDMA_READ, .in_use = true,
		.signalled = wr.send_flags & IBV_SEND_SIGNALED,
		.piece = is_copied ? (struct ibv_sge){ 0 } : wr.sg_list[0],
	};
	/* iWARP checks no key for no bytes, and Soft-RoCE only skips that for an empty list. */
	if (wr.num_sge == 1 && !wr.sg_list->length)
		wr.num_sge = 0;
	if ((error = forward(qp, request, &wr))) {
		free(request);
		return error;
	}
	/* TCP has it. Longer requests wait for the peer, since the stand-in keeps no copy. */
	if (profile->iwarp && is_copied && !request->is_read && !qp->broken && qp->in_device <= qp->cap.max_send_wr)
		request->done = true;
	qp->outstanding++;
	TAILQ_INSERT_TAIL(&qp->sends, request, link);
	report_finished_sends(qp);
	return 0;
}

static int post_send(struct ibv_qp *handle, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
	LOCKED;
	struct qp *qp = live(QP, handle, "ibv_post_send");
	int error = 0;

	for (; wr && !error; wr = wr->next)
		if ((error = post_one(qp, *wr)))
			*refused = wr;
	return error;
}

/* One of `qp` and `srq` is null. */
static int post_receive(struct qp *qp, struct srq *srq, struct ibv_recv_wr wr)
{
	unsigned *posted = qp ? &qp->receives : &srq->posted;
	struct ibv_recv_wr *refused;
	struct request *request;
	int error = injected(qp ? "ibv_post_recv" : "ibv_post_srq_recv");

	if (error || (qp && qp->broken && qp->device->profile->refuses_when_broken))
		return error ?: EINVAL;
	if (*posted == (qp ? qp->cap.max_recv_wr : srq->capacity))
		violation("a receive queue of %u requests overflowed", *posted);
	for (int at = 0; at < wr.num_sge; at++)
		check_piece(&wr.sg_list[at], IBV_ACCESS_LOCAL_WRITE, "a receive request");
	*(request = NEW(request)) = (struct request){ .wc.wr_id = wr.wr_id, .qp = qp, .srq = srq, .in_use = true };
	wr.wr_id = (uintptr_t)request;
	wr.next = NULL;
	if (srq && !srq->reserve && !srq->number) {
		srq->reserve = request;
	} else if ((error = qp ? qp->device->real.post_recv(qp->handle, &wr, &refused) :
				 srq->device->real.post_srq_recv(srq->real, &wr, &refused))) {
		free(request);
		return error;
	} else {
		request->in_device = true;
	}
	++*posted;
	return 0;
}

static int post_receives(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
	int error = 0;

	for (; wr && !error; wr = wr->next)
		if ((error = post_receive(qp, srq, *wr)))
			*refused = wr;
	return error;
}

static int post_recv(struct ibv_qp *handle, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
	LOCKED;
	struct qp *qp = live(QP, handle, "ibv_post_recv");

	if (qp->srq || qp->xrc)
		violation("ibv_post_recv was given a queue pair without a receive queue of its own");
	return post_receives(qp, NULL, wr, refused);
}

static int post_srq_recv(struct ibv_srq *handle, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
	LOCKED;

	return post_receives(NULL, live(SRQ, handle, "ibv_post_srq_recv"), wr, refused);
}

void take_over_work(struct ibv_context_ops *ops)
{
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->post_srq_recv = post_srq_recv;
}
