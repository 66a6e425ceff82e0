/*
 * XRC, as ibv_open_xrcd(3), ibv_create_srq_ex(3), ibv_create_qp_ex(3) and ibv_open_qp(3) describe it,
 * with the kernel's table of attributes for each change of state.
 *
 * Initiators and targets exist only here. Under an initiator lies a hidden reliable connection to each
 * shared receive queue that it has named, so all endpoints must be in one process. Each context in it
 * stands for a process of its own.
 */
#include "cards.h"

#include <fcntl.h>
#include <sys/stat.h>

struct domain {
	struct ibv_xrcd handle;
	/* The same for all who opened the same file. */
	uint64_t key;
};

/* An initiator, or a target that any number of handles share. */
struct xrc_end {
	bool is_target;
	uint64_t domain;
	enum ibv_qp_state state;
	/* What it was given for each state. */
	struct ibv_qp_attr init, rtr, rts;
};

struct path {
	LIST_ENTRY(path) link;
	struct qp *initiator;
	struct srq *srq;
	struct ibv_qp *sender, *receiver;
	uint32_t target;
};

static LIST_HEAD(, path) paths;
static LIST_HEAD(, srq) srqs;
/* Far above Soft-RoCE's own numbers. */
static uint32_t last_number = 0x400000;

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
	LOCKED;
	struct domain *domain;
	struct stat file;

	FAILS(ibv_open_xrcd, NULL);
	if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS) || !(init->oflags & O_CREAT))
		REFUSE(EINVAL, NULL);
	if (init->fd != -1 && fstat(init->fd, &file))
		return NULL;
	domain = NEW(domain);
	domain->handle.context = context;
	domain->key = init->fd == -1 ? ++last_number : (uint64_t)file.st_dev << 32 ^ file.st_ino;
	remember(DOMAIN, domain, domain);
	return &domain->handle;
}

static int close_xrcd(struct ibv_xrcd *handle)
{
	LOCKED;
	struct qp *qp;

	live(DOMAIN, handle, "ibv_close_xrcd");
	FAILS(ibv_close_xrcd, errno);
	LIST_FOREACH(qp, &all_qps, link)
		if (qp->xrc && qp->fake.qp_context == handle)
			return EBUSY;
	forget(DOMAIN, handle);
	free(handle);
	return 0;
}

static uint64_t key_of(struct ibv_xrcd *handle, const char *call)
{
	return ((struct domain *)live(DOMAIN, handle, call))->key;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	LOCKED;
	uint32_t needed = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	struct ibv_srq *handle;
	struct srq *srq;

	FAILS(ibv_create_srq_ex, NULL);
	if (init->comp_mask != needed || init->srq_type != IBV_SRQT_XRC || init->pd->context != context)
		REFUSE(EINVAL, NULL);
	if (!(handle = card_ibv_create_srq(init->pd, &(struct ibv_srq_init_attr){ .attr = init->attr })))
		return NULL;
	srq = find(SRQ, handle);
	srq->domain = key_of(init->xrcd, "ibv_create_srq_ex");
	srq->cq = live(CQ, init->cq, "ibv_create_srq_ex");
	srq->number = ++last_number;
	LIST_INSERT_HEAD(&srqs, srq, link);
	return handle;
}

static int get_srq_num(struct ibv_srq *handle, uint32_t *number)
{
	LOCKED;

	FAILS(ibv_get_srq_num, errno);
	*number = ((struct srq *)live(SRQ, handle, "ibv_get_srq_num"))->number;
	return *number ? 0 : EOPNOTSUPP;
}

static struct ibv_qp *add_handle(struct qp *qp, struct xrc_end *end, uint32_t number)
{
	qp->xrc = end;
	qp->handle = &qp->fake;
	qp->fake.context = qp->device->context;
	qp->fake.qp_num = number;
	LIST_INSERT_HEAD(&all_qps, qp, link);
	remember(QP, qp->handle, qp);
	return qp->handle;
}

static struct ibv_qp *add_target_handle(struct ibv_xrcd *domain, struct xrc_end *end, uint32_t number)
{
	struct qp *qp = NEW(qp);

	qp->device = live(DEVICE, domain->context, "an XRC target");
	qp->fake.qp_context = domain;
	TAILQ_INIT(&qp->sends);
	return add_handle(qp, end, number);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context __attribute__((unused)),
				   struct ibv_qp_init_attr_ex *init)
{
	LOCKED;
	struct xrc_end *end;
	struct qp *qp;

	FAILS(ibv_create_qp_ex, NULL);
	if (init->qp_type == IBV_QPT_XRC_RECV && init->comp_mask == IBV_QP_INIT_ATTR_XRCD) {
		end = NEW(xrc_end);
		*end = (struct xrc_end){ .is_target = true, .domain = key_of(init->xrcd, "ibv_create_qp_ex") };
		return add_target_handle(init->xrcd, end, ++last_number);
	}
	if (init->qp_type != IBV_QPT_XRC_SEND || init->comp_mask != IBV_QP_INIT_ATTR_PD || init->cap.max_recv_wr)
		REFUSE(EINVAL, NULL);
	if (!(qp = new_qp(init->pd, &(struct ibv_qp_init_attr){ .send_cq = init->send_cq, .cap = init->cap })))
		return NULL;
	qp->fake.pd = init->pd;
	return add_handle(qp, NEW(xrc_end), ++last_number);
}

static struct xrc_end *target_numbered(uint32_t number)
{
	struct qp *qp = qp_numbered(number);

	return qp && qp->xrc && qp->xrc->is_target ? qp->xrc : NULL;
}

static struct ibv_qp *open_qp(struct ibv_context *context __attribute__((unused)), struct ibv_qp_open_attr *open)
{
	LOCKED;
	uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct xrc_end *target = target_numbered(open->qp_num);

	FAILS(ibv_open_qp, NULL);
	if ((open->comp_mask & needed) != needed || open->qp_type != IBV_QPT_XRC_RECV || !target ||
	    target->domain != key_of(open->xrcd, "ibv_open_qp"))
		REFUSE(EINVAL, NULL);
	return add_target_handle(open->xrcd, target, open->qp_num);
}

#define INIT_MASK (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RTR_MASK (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RTR_RECEIVER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RTS_MASK (IBV_QP_TIMEOUT | IBV_QP_SQ_PSN)
#define RTS_SENDER (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

static bool is_allowed(const struct xrc_end *end, enum ibv_qp_state next, int mask)
{
	int needed = 0, optional = 0;

	if (next == IBV_QPS_INIT && end->state == IBV_QPS_RESET) {
		needed = INIT_MASK;
	} else if (next == IBV_QPS_INIT && end->state == IBV_QPS_INIT) {
		optional = INIT_MASK;
	} else if (next == IBV_QPS_RTR && end->state == IBV_QPS_INIT) {
		needed = RTR_MASK | (end->is_target ? RTR_RECEIVER : 0);
		optional = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX;
	} else if (next == IBV_QPS_RTS && end->state == IBV_QPS_RTR) {
		needed = RTS_MASK | (end->is_target ? 0 : RTS_SENDER);
		optional = IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE |
			   (end->is_target ? IBV_QP_MIN_RNR_TIMER : 0);
	} else if (next != IBV_QPS_ERR) {
		return false;
	}
	return (mask & ~optional) == (needed | IBV_QP_STATE);
}

int xrc_modify(struct qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	struct xrc_end *end = qp->xrc;

	if (!is_allowed(end, attributes->qp_state, mask))
		return EINVAL;
	qp->fake.state = end->state = attributes->qp_state;
	if (end->state == IBV_QPS_INIT)
		end->init = *attributes;
	else if (end->state == IBV_QPS_RTR)
		end->rtr = *attributes;
	else if (end->state == IBV_QPS_RTS)
		end->rts = *attributes;
	else
		xrc_break(qp, IBV_WC_WR_FLUSH_ERR);
	return 0;
}

/* Gives a hidden queue pair the initiator's way of sending, and the target's of receiving. */
static void connect_hidden(struct ibv_qp *qp, struct ibv_qp *peer, struct xrc_end *initiator, struct xrc_end *target)
{
	struct ibv_qp_attr rtr = target->rtr, rts = initiator->rts;

	rtr.dest_qp_num = peer->qp_num;
	if (ibv_modify_qp(qp, &target->init, IBV_QP_STATE | INIT_MASK) ||
	    ibv_modify_qp(qp, &rtr, IBV_QP_STATE | RTR_MASK | RTR_RECEIVER) ||
	    ibv_modify_qp(qp, &rts, IBV_QP_STATE | RTS_MASK | RTS_SENDER))
		violation("Soft-RoCE refuses the attributes of an XRC initiator and its target");
}

static struct path *add_path(struct qp *qp, struct xrc_end *target, struct srq *srq)
{
	struct ibv_qp_init_attr sender = {
		.send_cq = qp->send_cq->real, .recv_cq = qp->send_cq->real, .cap = qp->cap, .qp_type = IBV_QPT_RC,
	}, receiver = {
		.send_cq = srq->cq->real, .recv_cq = srq->cq->real, .srq = srq->real, .qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_send_sge = 1 },
	};
	struct path *path = NEW(path);

	*path = (struct path){
		.initiator = qp, .srq = srq, .target = qp->xrc->rtr.dest_qp_num,
		.sender = WITH_REAL_EVENTS(qp->device, ibv_create_qp(qp->fake.pd, &sender)),
		.receiver = WITH_REAL_EVENTS(srq->device, ibv_create_qp(srq->real->pd, &receiver)),
	};
	if (!path->sender || !path->receiver)
		violation("Soft-RoCE makes no queue pair to carry XRC");
	connect_hidden(path->sender, path->receiver, qp->xrc, target);
	connect_hidden(path->receiver, path->sender, qp->xrc, target);
	LIST_INSERT_HEAD(&paths, path, link);
	return path;
}

struct ibv_qp *xrc_carrier(struct qp *qp, uint32_t number, enum ibv_wc_status *failure)
{
	struct xrc_end *target = target_numbered(qp->xrc->rtr.dest_qp_num);
	struct path *path;
	struct srq *srq;

	*failure = qp->broken ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR;
	if (qp->broken || !target || target->state < IBV_QPS_RTR || target->state == IBV_QPS_ERR)
		return NULL;
	if (target->rtr.dest_qp_num != qp->fake.qp_num || target->rtr.rq_psn != qp->xrc->rts.sq_psn)
		violation("an XRC target is not connected to the initiator that sends to it");
	LIST_FOREACH(srq, &srqs, link)
		if (srq->number == number && srq->domain == target->domain)
			break;
	*failure = srq ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR;
	LIST_FOREACH(path, &paths, link)
		if (path->initiator == qp && path->srq == srq)
			return path->sender;
	return srq ? add_path(qp, target, srq)->sender : NULL;
}

uint32_t xrc_target_of(uint32_t real_number)
{
	struct path *path;

	LIST_FOREACH(path, &paths, link)
		if (path->receiver->qp_num == real_number)
			return path->target;
	return real_number;
}

static void stop(struct ibv_qp *hidden)
{
	ibv_modify_qp(hidden, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

/* A request that the target refuses breaks the target too, and every process that has it hears so. */
void xrc_break(struct qp *initiator, enum ibv_wc_status cause)
{
	struct xrc_end *target = target_numbered(initiator->xrc->rtr.dest_qp_num);
	struct path *path;
	struct qp *qp;

	if (initiator->broken)
		return;
	initiator->broken = true;
	initiator->xrc->state = IBV_QPS_ERR;
	LIST_FOREACH(path, &paths, link)
		if (path->initiator == initiator)
			stop(path->sender);
	if (!target || (cause != IBV_WC_REM_ACCESS_ERR && cause != IBV_WC_REM_INV_REQ_ERR))
		return;
	target->state = IBV_QPS_ERR;
	LIST_FOREACH(qp, &all_qps, link)
		if (qp->xrc == target)
			raise_event(qp, cause == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR, 0);
}

/* What it still carries fails as a request for a queue that does not exist. */
static void remove_path(struct path *path)
{
	struct qp *qp = path->initiator;
	struct request *request;

	pull(qp->send_cq);
	TAILQ_FOREACH(request, &qp->sends, link) {
		if (request->carrier == path->sender && !request->done) {
			request->done = true;
			request->wc.status = qp->broken ? IBV_WC_WR_FLUSH_ERR : IBV_WC_REM_INV_REQ_ERR;
		}
	}
	stop(path->sender);
	stop(path->receiver);
	pull(path->srq->cq);
	LIST_REMOVE(path, link);
	ibv_destroy_qp(path->sender);
	ibv_destroy_qp(path->receiver);
	free(path);
	report_finished_sends(qp);
}

static void remove_paths(struct qp *initiator, struct srq *srq)
{
	for (struct path *next, *path = LIST_FIRST(&paths); path; path = next) {
		next = LIST_NEXT(path, link);
		if (path->initiator == initiator || path->srq == srq)
			remove_path(path);
	}
}

void xrc_forget_qp(struct qp *qp)
{
	qp->broken = true;
	remove_paths(qp, NULL);
}

void xrc_forget_srq(struct srq *srq)
{
	remove_paths(NULL, srq);
	LIST_REMOVE(srq, link);
}

/* How many initiators exist, or how many targets. */
EXPORT int cards_xrc_ends(bool targets)
{
	LOCKED;
	struct qp *qp;
	int count = 0;

	LIST_FOREACH(qp, &all_qps, link)
		count += qp->xrc && qp->xrc->is_target == targets && qp_numbered(qp->fake.qp_num) == qp;
	return count;
}

void offer_xrc(struct ibv_context *context)
{
	struct verbs_context *extended = verbs_get_ctx(context);

	extended->open_xrcd = open_xrcd;
	extended->close_xrcd = close_xrcd;
	extended->create_srq_ex = create_srq_ex;
	extended->get_srq_num = get_srq_num;
	extended->create_qp_ex = create_qp_ex;
	extended->open_qp = open_qp;
}
