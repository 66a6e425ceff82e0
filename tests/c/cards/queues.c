/* Making, changing and destroying queues. */
#include "cards.h"

#include <sys/param.h>

/* How long after it breaks a queue pair reports its last shared receive. */
#define LAST_WQE_DELAY (5 * MILLISECOND)
/* 41 ms. With less, the repeats of Soft-RoCE starve a guest's one processor. */
#define LONG_RNR_TIMER 24

struct qps all_qps;
static int lost_receives;

static size_t power_of_two(size_t least)
{
	size_t size = 1;

	while (size < least)
		size *= 2;
	return size;
}

static struct ibv_comp_channel *card_ibv_create_comp_channel(struct ibv_context *context)
{
	FAILS(ibv_create_comp_channel, NULL);
	return ibv_create_comp_channel(context);
}

static int card_ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	FAILS(ibv_destroy_comp_channel, errno);
	return ibv_destroy_comp_channel(channel);
}

static int card_ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
	FAILS(ibv_get_cq_event, -1);
	return ibv_get_cq_event(channel, cq, context);
}

/* Every real request is signalled, and some complete after the program has heard that they did. */
static int real_entries(int entries)
{
	return MIN(2 * entries, 32767);
}

static struct ibv_cq *card_ibv_create_cq(struct ibv_context *context, int entries, void *own,
					 struct ibv_comp_channel *channel, int vector)
{
	LOCKED;
	struct cq made = { .device = live(DEVICE, context, "ibv_create_cq"), .capacity = entries }, *cq;

	FAILS(ibv_create_cq, NULL);
	if (entries > made.device->profile->max_completions)
		REFUSE(EINVAL, NULL);
	if (!pin(made.device, 64 * power_of_two(entries + 1), &made.ballast))
		return NULL;
	made.real = WITH_REAL_EVENTS(made.device, ibv_create_cq(context, real_entries(entries), own, channel, vector));
	if (!made.real) {
		unpin(made.ballast);
		return NULL;
	}
	*(cq = NEW(cq)) = made;
	TAILQ_INIT(&cq->ready);
	remember(CQ, cq->real, cq);
	return cq->real;
}

static int card_ibv_resize_cq(struct ibv_cq *real, int entries)
{
	LOCKED;
	struct cq *cq = live(CQ, real, "ibv_resize_cq");
	struct ibv_mr *ballast;
	int error;

	FAILS(ibv_resize_cq, errno);
	if (!cq->device->profile->resizes)
		return EOPNOTSUPP;
	if (!pin(cq->device, 64 * power_of_two(entries + 1), &ballast))
		return errno;
	if ((error = ibv_resize_cq(real, real_entries(entries)))) {
		unpin(ballast);
		return error;
	}
	unpin(cq->ballast);
	cq->ballast = ballast;
	cq->capacity = entries;
	return 0;
}

static int card_ibv_destroy_cq(struct ibv_cq *real)
{
	LOCKED;
	struct cq *cq = live(CQ, real, "ibv_destroy_cq");
	int error = injected("ibv_destroy_cq") ?: ibv_destroy_cq(real);

	if (!error) {
		unpin(cq->ballast);
		forget(CQ, real);
		free(cq);
	}
	return error;
}

struct ibv_srq *card_ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	LOCKED;
	struct srq made = { .device = live(DOMAIN, pd, "ibv_create_srq"), .capacity = init->attr.max_wr }, *srq;

	FAILS(ibv_create_srq, NULL);
	if (!made.device->profile->shared_queues)
		REFUSE(EOPNOTSUPP, NULL);
	if (!pin(made.device, 32 * power_of_two(2 * made.capacity + 1), &made.ballast))
		return NULL;
	if (!(made.real = WITH_REAL_EVENTS(made.device, ibv_create_srq(pd, init)))) {
		unpin(made.ballast);
		return NULL;
	}
	*(srq = NEW(srq)) = made;
	remember(SRQ, srq->real, srq);
	return srq->real;
}

/* Its state is not freed, since the real completion queue may still name it. */
static int card_ibv_destroy_srq(struct ibv_srq *real)
{
	LOCKED;
	struct srq *srq = live(SRQ, real, "ibv_destroy_srq");
	int error;

	FAILS(ibv_destroy_srq, errno);
	if (srq->number)
		xrc_forget_srq(srq);
	if (!(error = ibv_destroy_srq(real))) {
		unpin(srq->ballast);
		forget(SRQ, real);
	}
	return error;
}

struct qp *qp_numbered(uint32_t number)
{
	struct qp *qp;

	LIST_FOREACH(qp, &all_qps, link)
		if (qp->handle->qp_num == number)
			break;
	return qp;
}

/* mlx5's sizes. A request has room for a bind, and then for its list or its inline bytes. */
static size_t queue_bytes(const struct ibv_qp_cap *cap)
{
	size_t request = roundup(192 + MAX(16 * cap->max_send_sge, 4 + cap->max_inline_data), 64);

	return power_of_two(cap->max_send_wr * request) + 16 * power_of_two(cap->max_recv_wr);
}

/* The stand-in's side of a queue pair that sends. The caller gives it a handle. */
struct qp *new_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct qp made = { .device = live(DOMAIN, pd, "ibv_create_qp"), .cap = init->cap }, *qp;
	const struct profile *profile = made.device->profile;

	if (init->cap.max_inline_data > profile->max_inline && !profile->ignores_inline)
		REFUSE(profile->forgets_errno ? errno : EINVAL, NULL);
	if ((int)init->cap.max_send_sge > profile->max_pieces)
		REFUSE(EINVAL, NULL);
	made.send_cq = live(CQ, init->send_cq, "ibv_create_qp");
	made.recv_cq = init->recv_cq ? live(CQ, init->recv_cq, "ibv_create_qp") : NULL;
	made.srq = init->srq ? live(SRQ, init->srq, "ibv_create_qp") : NULL;
	if (!pin(made.device, queue_bytes(&init->cap), &made.ballast))
		return NULL;
	*(qp = NEW(qp)) = made;
	TAILQ_INIT(&qp->sends);
	return qp;
}

static struct ibv_qp *card_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	LOCKED;
	struct ibv_qp_init_attr real = *init;
	struct qp *qp;

	FAILS(ibv_create_qp, NULL);
	if (!(qp = new_qp(pd, init)))
		return NULL;
	/* Room for the requests that complete early. */
	real.cap.max_send_wr *= qp->device->profile->iwarp ? 2 : 1;
	if (!(qp->handle = WITH_REAL_EVENTS(qp->device, ibv_create_qp(pd, &real)))) {
		unpin(qp->ballast);
		free(qp);
		return NULL;
	}
	LIST_INSERT_HEAD(&all_qps, qp, link);
	remember(QP, qp->handle, qp);
	return qp->handle;
}

/* Every break is taken to come in the middle of a packet, which is the worst case. */
void mark_broken(struct qp *qp)
{
	if (!qp->broken && qp->srq) {
		if (qp->handle->state >= IBV_QPS_RTR && (qp->begun = qp->srq->reserve)) {
			qp->srq->reserve = NULL;
			qp->begun->qp = qp;
			qp->begun->wc.status = IBV_WC_WR_FLUSH_ERR;
			qp->begun->wc.qp_num = qp->handle->qp_num;
		}
		raise_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED, LAST_WQE_DELAY);
	}
	qp->broken = true;
}

int card_ibv_modify_qp(struct ibv_qp *handle, struct ibv_qp_attr *asked, int mask)
{
	LOCKED;
	struct qp *qp = live(QP, handle, "ibv_modify_qp");
	const struct profile *profile = qp->device->profile;
	struct ibv_qp_attr attributes = *asked;

	FAILS(ibv_modify_qp, errno);
	if (((mask & IBV_QP_MAX_QP_RD_ATOMIC) && asked->max_rd_atomic > profile->max_reads) ||
	    ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && asked->max_dest_rd_atomic > profile->max_reads))
		return EINVAL;
	attributes.min_rnr_timer = LONG_RNR_TIMER;
	if (qp->xrc)
		return xrc_modify(qp, &attributes, mask);
	/* TCP never gives up in the time of a test, and a send that finds no receive is fatal. */
	if (profile->iwarp) {
		attributes.retry_cnt = 7;
		attributes.rnr_retry = 0;
	}
	if ((mask & IBV_QP_STATE) && asked->qp_state == IBV_QPS_ERR)
		mark_broken(qp);
	return ibv_modify_qp(handle, &attributes, mask);
}

/* How many shared receives have been lost since the last call, their completions being discarded. */
EXPORT int cards_lost_receives(void)
{
	LOCKED;
	int lost = lost_receives;

	lost_receives = 0;
	return lost;
}

static void discard(struct request *request)
{
	if (request->srq) {
		request->srq->posted--;
		lost_receives++;
	}
	let_go(request);
}

/* Drivers take the completions of a destroyed queue pair out of its queues. */
static void clean(struct cq *cq, struct qp *qp)
{
	pull(cq);
	for (struct request *next, *request = TAILQ_FIRST(&cq->ready); request; request = next) {
		next = TAILQ_NEXT(request, link);
		if (request->qp == qp) {
			TAILQ_REMOVE(&cq->ready, request, link);
			cq->count--;
			discard(request);
		}
	}
}

/* Its state is not freed, since receives that never completed still name it. */
static int card_ibv_destroy_qp(struct ibv_qp *handle)
{
	LOCKED;
	struct qp *qp = live(QP, handle, "ibv_destroy_qp");
	uint32_t number = handle->qp_num;
	struct request *request;
	int error = 0;

	if (qp->connecting && thread_polls)
		violation("ibv_destroy_qp would block a thread that polls until the peer answers");
	FAILS(ibv_destroy_qp, errno);
	if (qp->xrc)
		xrc_forget_qp(qp);
	else if ((error = ibv_destroy_qp(handle)))
		return error;
	qp->fake.qp_num = number;
	qp->handle = &qp->fake;
	if (qp->send_cq)
		clean(qp->send_cq, qp);
	if (qp->recv_cq)
		clean(qp->recv_cq, qp);
	while ((request = TAILQ_FIRST(&qp->sends))) {
		TAILQ_REMOVE(&qp->sends, request, link);
		let_go(request);
	}
	if (qp->begun)
		discard(qp->begun);
	drop_events(qp);
	unpin(qp->ballast);
	LIST_REMOVE(qp, link);
	forget(QP, handle);
	return 0;
}

const struct symbol queue_symbols[] = {
	SYMBOL(ibv_create_comp_channel), SYMBOL(ibv_destroy_comp_channel), SYMBOL(ibv_get_cq_event),
	SYMBOL(ibv_create_cq), SYMBOL(ibv_resize_cq), SYMBOL(ibv_destroy_cq),
	SYMBOL(ibv_create_srq), SYMBOL(ibv_destroy_srq),
	SYMBOL(ibv_create_qp), SYMBOL(ibv_modify_qp), SYMBOL(ibv_destroy_qp),
	{ 0 },
};
