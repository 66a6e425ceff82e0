/* The connection manager. For iWARP's profiles it turns RoCE's handshake into iWARP's. */
#include "cards.h"

#include <netinet/in.h>

#define REJECTED_BY_PROGRAM 28

struct id {
	struct rdma_conn_param asked;
	bool connecting;
	int listener;
};

static bool is_iwarp(void)
{
	return chosen_profile()->iwarp;
}

static void adopt(struct rdma_cm_id *handle)
{
	struct id *id = NEW(id);

	id->listener = -1;
	remember(ID, handle, id);
}

static void end_request(struct id *id)
{
	struct qp *qp = id->connecting ? qp_numbered(id->asked.qp_num) : NULL;

	if (qp)
		qp->connecting = false;
	id->connecting = false;
}

static struct rdma_event_channel *card_rdma_create_event_channel(void)
{
	FAILS(rdma_create_event_channel, NULL);
	return rdma_create_event_channel();
}

static int card_rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **handle, void *context,
			       enum rdma_port_space space)
{
	LOCKED;

	FAILS(rdma_create_id, -1);
	if (rdma_create_id(channel, handle, context, space))
		return -1;
	adopt(*handle);
	return 0;
}

static void forget_id(struct rdma_cm_id *handle)
{
	LOCKED;
	struct id *id = live(ID, handle, "rdma_destroy_id");

	if (id->connecting && thread_polls)
		violation("rdma_destroy_id would block a thread that polls until the peer answers");
	end_request(id);
	if (id->listener >= 0)
		close(id->listener);
	forget(ID, handle);
	free(id);
}

/* The real call waits for another thread's acknowledgement, so it is made without the lock. */
static int card_rdma_destroy_id(struct rdma_cm_id *handle)
{
	FAILS(rdma_destroy_id, -1);
	forget_id(handle);
	return rdma_destroy_id(handle);
}

static int card_rdma_listen(struct rdma_cm_id *handle, int backlog)
{
	LOCKED;
	struct id *id = live(ID, handle, "rdma_listen");
	struct sockaddr *address = rdma_get_local_addr(handle);

	FAILS(rdma_listen, -1);
	if (chosen_profile()->listens_on_tcp) {
		id->listener = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		setsockopt(id->listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
		if (bind(id->listener, address, sizeof(struct sockaddr_in6)) || listen(id->listener, backlog))
			return -1;
	}
	return rdma_listen(handle, backlog);
}

static int card_rdma_connect(struct rdma_cm_id *handle, struct rdma_conn_param *asked)
{
	LOCKED;
	struct id *id = live(ID, handle, "rdma_connect");
	struct qp *qp = qp_numbered(asked->qp_num);

	FAILS(rdma_connect, -1);
	if (is_iwarp() && !qp)
		REFUSE(EINVAL, -1);
	if (rdma_connect(handle, asked))
		return -1;
	id->asked = *asked;
	if (is_iwarp())
		id->connecting = qp->connecting = true;
	return 0;
}

static int card_rdma_accept(struct rdma_cm_id *handle, struct rdma_conn_param *agreed)
{
	LOCKED;
	struct qp *qp = qp_numbered(agreed->qp_num);

	live(ID, handle, "rdma_accept");
	FAILS(rdma_accept, -1);
	if (is_iwarp() && !qp)
		REFUSE(EINVAL, -1);
	if (is_iwarp())
		qp->accepted = now();
	return rdma_accept(handle, agreed);
}

static int card_rdma_disconnect(struct rdma_cm_id *handle)
{
	LOCKED;

	if (((struct id *)live(ID, handle, "rdma_disconnect"))->connecting && thread_polls)
		violation("rdma_disconnect would block a thread that polls until the peer answers");
	FAILS(rdma_disconnect, -1);
	return rdma_disconnect(handle);
}

/* On iWARP the kernel moves the connector's queue pair, and there is no third message to send. */
static bool establish(struct rdma_cm_id *handle, struct qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; qp && !qp->broken && state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attributes = { .qp_state = state };
		int mask;

		if (rdma_init_qp_attr(handle, &attributes, &mask) ||
		    card_ibv_modify_qp(qp->handle, &attributes, mask & (IBV_QP_DEST_QPN * 2 - 1)))
			return false;
	}
	return qp && !qp->broken && !rdma_establish(handle);
}

static void as_on_iwarp(struct rdma_cm_event *event, struct id *id)
{
	const char *data = event->param.conn.private_data;

	if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		bool is_up = establish(event->id, qp_numbered(id->asked.qp_num));

		event->event = is_up ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
		event->status = is_up ? 0 : -EINVAL;
	} else if (event->event == RDMA_CM_EVENT_REJECTED) {
		/* There is no reason code, and no padding that would make no data look like some. */
		if (event->status != REJECTED_BY_PROGRAM || !data || !(data[0] | data[1] | data[2] | data[3]))
			event->param.conn.private_data_len = 0;
		event->status = -ECONNREFUSED;
	}
	end_request(id);
}

static int card_rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	LOCKED;
	struct id *id;

	FAILS(rdma_get_cm_event, -1);
	if (rdma_get_cm_event(channel, event))
		return -1;
	if ((*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		adopt((*event)->id);
	else if (is_iwarp() && (id = find(ID, (*event)->id)))
		as_on_iwarp(*event, id);
	return 0;
}

/* A call on an id that is only checked, and may be made to fail. */
#define PLAIN(name, parameters, arguments) \
	static int card_##name parameters \
	{ \
		LOCKED; \
		live(ID, id, #name); \
		FAILS(name, -1); \
		return name arguments; \
	}

PLAIN(rdma_set_option, (struct rdma_cm_id *id, int level, int name, void *value, size_t size),
      (id, level, name, value, size))
PLAIN(rdma_bind_addr, (struct rdma_cm_id *id, struct sockaddr *address), (id, address))
PLAIN(rdma_resolve_addr, (struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to, int time),
      (id, from, to, time))
PLAIN(rdma_resolve_route, (struct rdma_cm_id *id, int time), (id, time))
PLAIN(rdma_reject, (struct rdma_cm_id *id, const void *data, uint8_t size), (id, data, size))
PLAIN(rdma_notify, (struct rdma_cm_id *id, enum ibv_event_type event), (id, event))
PLAIN(rdma_establish, (struct rdma_cm_id *id), (id))
PLAIN(rdma_init_qp_attr, (struct rdma_cm_id *id, struct ibv_qp_attr *attributes, int *mask),
      (id, attributes, mask))

const struct symbol cm_symbols[] = {
	SYMBOL(rdma_create_event_channel), SYMBOL(rdma_get_cm_event), SYMBOL(rdma_create_id),
	SYMBOL(rdma_destroy_id), SYMBOL(rdma_set_option), SYMBOL(rdma_bind_addr), SYMBOL(rdma_listen),
	SYMBOL(rdma_resolve_addr), SYMBOL(rdma_resolve_route), SYMBOL(rdma_connect), SYMBOL(rdma_accept),
	SYMBOL(rdma_reject), SYMBOL(rdma_notify), SYMBOL(rdma_disconnect), SYMBOL(rdma_establish),
	SYMBOL(rdma_init_qp_attr),
	{ 0 },
};
